//! Writes that fail or last, ranks that never come, and accesses that meet.

use super::{Memory, Rank, access, bytes, resized};
use fabric_trait::fault::FaultList;
use mpi_core::report::Verdict;
use mpi_core::{Buffer, ErrorClass, Pattern, SendMode};
use mpi_io::{Caching, Position, Whence};
use mpi_sim::{Decision, Forced, Outcome, Schedule};

const SEEDS: u64 = 8;
const SMALL_WINDOWS: [(&str, usize); 2] = [("cb_nodes", 2), ("cb_buffer_size", 256)];

fn faulty(seed: u64, ranks: u32) -> Schedule {
    Schedule::draw(seed, ranks, &FaultList::all())
}

fn forcing(mut schedule: Schedule, rank: u32, choice: Decision) -> Schedule {
    schedule.choices.push(Forced { rank: fabric_trait::Rank(rank), choice });
    schedule
}

fn run(schedule: &Schedule, system: &Memory, body: impl Fn(&Rank)) -> Outcome {
    mpi_sim::run(schedule, |process| {
        let rank = Rank::open(process, system, &SMALL_WINDOWS);
        body(&rank);
        rank.close()
    })
}

#[track_caller]
fn assert_ok(outcome: &Outcome) {
    assert_eq!(
        outcome.verdict(),
        Verdict::Ok,
        "seed {}: {}",
        outcome.schedule.seed,
        outcome.report
    );
}

fn write_all(rank: &Rank) -> mpi_core::Result<usize> {
    rank.file
        .access(rank.process, access("MPI_File_write_all", Position::Explicit(0), &mut [7; 800]))
}

#[test]
fn a_full_disk_fails_a_collective_write_on_every_rank() {
    // With short blocks there are aggregators, and with long ones each rank writes its own.
    for (seed, block) in (0..SEEDS).zip([8, 800].into_iter().cycle()) {
        let system = Memory::new(Caching::Local);
        system.contents().room = Some(3999);
        let outcome = run(&faulty(seed, 5), &system, |rank| {
            rank.interleave(block);
            let error = write_all(rank).unwrap_err();
            assert_eq!(error.class, ErrorClass::NoSpace);
            assert!(error.message.contains("cannot write to field.dat: No space left"), "{error}");
        });
        assert_ok(&outcome);
        assert!(outcome.notices.iter().any(|it| it.summary.contains("MPI_File_write_all failed")));
    }
}

#[test]
fn the_file_is_still_usable_after_a_write_that_a_schedule_fails() {
    for seed in 0..SEEDS {
        let system = Memory::new(Caching::Incoherent);
        let schedule = forcing(faulty(seed, 4), 0, Decision::FailedWrite { number: 1 });
        assert_ok(&run(&schedule, &system, |rank| {
            rank.interleave(8);
            assert_eq!(write_all(rank).unwrap_err().class, ErrorClass::NoSpace);
            assert_eq!(write_all(rank), Ok(800));
        }));
        assert_eq!(system.contents().bytes, [7; 3200]);
    }
}

#[test]
fn a_rank_that_is_stuck_in_the_file_system_is_named_and_left_alive() {
    let stuck = Decision::SlowWrite { number: 0, micros: 100_000_000 };
    for (ranks, rank) in [(1, 0), (3, 1)] {
        let outcome = run(
            &forcing(Schedule::calm(ranks), rank, stuck),
            &Memory::new(Caching::Local),
            |rank| {
                rank.interleave(8);
                assert_eq!(write_all(rank), Ok(800));
            },
        );
        assert_ok(&outcome);
        let stall =
            outcome.notices.iter().find(|it| it.verdict == Verdict::Stalled).unwrap().to_string();
        assert!(
            stall.contains(&format!("the file system has not answered rank {rank}")),
            "{stall}"
        );
        assert!(stall.contains("MPI_File_write_all for the file system, on field.dat"), "{stall}");
    }
}

fn receive(rank: &Rank, source: u32) {
    let pattern = Pattern::new(rank.world.context(), Some(source), None);
    rank.process.enter("MPI_Recv").blocking_receive(pattern, &Buffer::empty(), drop);
}

#[test]
fn a_deadlock_names_the_call_and_the_file() {
    for seed in 0..SEEDS {
        let outcome = run(&faulty(seed, 3), &Memory::new(Caching::Local), |rank| {
            if rank.me() == 1 {
                receive(rank, 0);
            }
            write_all(rank).unwrap();
        });
        let report = outcome.report.to_string();
        assert_eq!(outcome.verdict(), Verdict::Deadlock, "{report}");
        assert!(report.contains("MPI_File_write_all(the file field.dat)"), "{report}");
    }
}

#[test]
fn ranks_that_make_different_calls_are_a_mismatch() {
    let outcome = run(&Schedule::calm(3), &Memory::new(Caching::Local), |rank| {
        if rank.me() > 0 {
            write_all(rank).unwrap();
        }
    });
    let report = outcome.report.to_string();
    assert_eq!(outcome.verdict(), Verdict::Mismatch, "{report}");
    assert!(report.contains("MPI_File_write_all") && report.contains("MPI_File_close"), "{report}");
}

/// The aggregator waits for a message that is sent only once its part is done, and it is so slow
/// that the others are suspected of a deadlock.
#[test]
fn a_non_blocking_collective_goes_on_in_any_wait() {
    for seed in 0..SEEDS {
        let schedule =
            forcing(faulty(seed, 3), 0, Decision::SlowWrite { number: 1, micros: 9_000_000 });
        assert_ok(&run(&schedule, &Memory::new(Caching::Local), |rank| {
            let (process, mut data) = (rank.process, [7; 800]);
            rank.interleave(8);
            let send = |to| {
                let sent = process.enter("MPI_Send").blocking_send(
                    &rank.world,
                    to,
                    0,
                    &Buffer::empty(),
                    SendMode::Standard,
                );
                sent.unwrap()
            };
            if rank.me() == 2 {
                receive(rank, 0);
            }
            let write = access("MPI_File_iwrite_all", Position::Individual, &mut data);
            let (_, request) = rank.file.start(process, write).unwrap();
            if rank.me() == 0 {
                send(2);
                receive(rank, 2);
            }
            process.enter("MPI_Wait").finish(request).unwrap();
            if rank.me() == 2 {
                send(0);
            }
        }));
    }
}

#[test]
fn an_atomic_write_is_never_seen_in_part() {
    let mut conflicts = 0;
    for seed in 0..SEEDS {
        let system = Memory::new(Caching::Local);
        let schedule =
            forcing(faulty(seed, 4), 1, Decision::SlowWrite { number: 5, micros: 50_000 });
        assert_ok(&run(&schedule, &system, |rank| {
            let Rank { process, file, .. } = rank;
            rank.set_view(0, bytes(1), resized(bytes(4), 9));
            file.set_atomic(process, true).unwrap();
            for _ in 0..4 {
                let mut data = [rank.me() as u8; 40];
                file.access(process, access("MPI_File_write", Position::Explicit(0), &mut data))
                    .unwrap();
                file.access(process, access("MPI_File_read_all", Position::Explicit(0), &mut data))
                    .unwrap();
                assert_eq!(data, [data[0]; 40]);
            }
        }));
        conflicts += system.contents().conflicts;
    }
    assert!(conflicts > 0, "no access met another");
}

#[test]
fn records_at_the_shared_pointer_are_each_written_once() {
    for seed in 0..4 * SEEDS {
        let system = Memory::new(Caching::Incoherent);
        assert_ok(&run(&faulty(seed, 5), &system, |rank| {
            for record in 0..6 {
                let mut data = [(rank.me() * 6 + record) as u8; 3];
                rank.file
                    .access(
                        rank.process,
                        access("MPI_File_write_shared", Position::Shared, &mut data),
                    )
                    .unwrap();
            }
            rank.file.seek_shared(rank.process, -3, Whence::Current).unwrap();
            assert_eq!(rank.file.shared_position(rank.process), Ok(87));
        }));
        let mut records: Vec<_> = system.contents().bytes.chunks(3).map(<[u8]>::to_vec).collect();
        records.sort();
        assert_eq!(records, (0..30).map(|it| vec![it; 3]).collect::<Vec<_>>());
    }
}

#[test]
fn aggregators_are_spread_over_the_hosts_and_keep_to_whole_stripes() {
    let (mut schedule, system) = (Schedule::calm(6), Memory::new(Caching::Local));
    schedule.placement = vec![0, 0, 0, 1, 1, 1];
    assert_ok(&run(&schedule, &system, |rank| {
        rank.file
            .set_hints(
                rank.process,
                &super::hints(&[("striping_unit", 100), ("cb_buffer_size", 250)]),
            )
            .unwrap();
        rank.interleave(8);
        write_all(rank).unwrap();
    }));
    let mut writes = system.contents().writes.clone();
    writes.sort_by_key(|(_, range)| range.start);
    assert_eq!(
        writes,
        (0..24).map(|at| (at as u32 % 2 * 3, at * 200..at * 200 + 200)).collect::<Vec<_>>()
    );
}

#[test]
fn a_gap_of_terabytes_costs_no_rounds() {
    let folder = tempfile::tempdir().unwrap();
    keel::Simulation::new(3)
        .seeds(0..2)
        .search(|world| {
            let mut file = world.open::<u64>(folder.path().join("sparse"), keel::Open::Create)?;
            file.set_hints(&[("cb_buffer_size", "64")])?;
            file.set_view(
                u64::from(world.rank()) * 8,
                keel::View::Blocks { block: 1, stride: 1 << 36 },
            )?;
            let (data, mut back) = ([1, 2, u64::from(world.rank())], [0; 3]);
            file.write_at_all(0, &data)?;
            assert_eq!((file.read_at_all(0, &mut back)?, back), (3, data));
            file.close()
        })
        .unwrap();
}
