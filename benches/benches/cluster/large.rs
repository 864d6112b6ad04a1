//! Thousands of ranks, on cards with so few queue pairs that they bind.

use crate::{Table, simulate};
use fabric_sim::Machine;
use fabric_trait::fault::{Effect, Fault};
use fabric_trait::{Label, Rank, Step};
use keel::{Communicator, Op, Verdict};
use mpi_sim::{Outcome, Record, Schedule, Subject};
use procfs_core::FromRead;
use rand::SeedableRng;
use rand::seq::SliceRandom;
use std::cell::Cell;
use std::time::{Duration, Instant};

const EACH: u32 = 128;
const MAX_QP: u32 = 4096;
/// It shrinks each rank's receive slots, which would not all fit in one host's memory.
const LOCK_LIMIT_KIB: u32 = 1024;
const RANDOM_PEERS: usize = 300;
const HALO_ROUNDS: usize = 3;
const SOON: Duration = Duration::from_secs(10);
const SCREEN_LINES: usize = 50;

fn schedule(machine: &Machine, ranks: u32) -> Schedule {
    let machine = Machine { max_qp: MAX_QP, lock_limit_kib: LOCK_LIMIT_KIB, ..machine.clone() };
    let mut schedule = Schedule::timed(&machine, 1, ranks);
    schedule.placement = (0..ranks).map(|rank| rank / EACH).collect();
    schedule
}

fn exchange(world: &Communicator<'_>, to: u32, from: u32) -> keel::Result<()> {
    let mut got = [0; 16];
    world.send_receive(&[world.rank(); 16], to, &mut got, from, 0)?;
    assert_eq!(got, [from; 16]);
    Ok(())
}

/// The ranks are a cube, whose rows and planes wrap into the next.
fn halo_and_sum(world: &Communicator<'_>) -> keel::Result<()> {
    let (me, size) = (i64::from(world.rank()), i64::from(world.size()));
    let side = (size as f64).cbrt().round() as i64;
    for at in (0..27 * HALO_ROUNDS as i64).map(|it| it % 27).filter(|&at| at != 13) {
        let shift = (at % 3 - 1) + side * (at / 3 % 3 - 1) + side * side * (at / 9 - 1);
        let [to, from] = [me + shift, me - shift].map(|it| it.rem_euclid(size) as u32);
        exchange(world, to, from)?;
    }
    let mut sum = [me];
    world.all_reduce_in_place(&mut sum, &Op::SUM)?;
    assert_eq!(sum, [size * (size - 1) / 2]);
    Ok(())
}

/// For each round and rank, whom it sends to and who sends to it.
fn random_rounds(ranks: u32) -> Vec<Vec<[u32; 2]>> {
    let (mut rng, mut ring): (_, Vec<_>) =
        (rand_chacha::ChaCha8Rng::seed_from_u64(1), (0..ranks).collect());
    let round = |_| {
        ring.shuffle(&mut rng);
        let mut peers = vec![[0; 2]; ring.len()];
        for (&from, &to) in ring.iter().zip(ring.iter().cycle().skip(1)) {
            (peers[from as usize][0], peers[to as usize][1]) = (to, from);
        }
        peers
    };
    (0..RANDOM_PEERS / 2).map(round).collect()
}

/// The most memory that this process has held since the last call, in KiB.
fn take_peak() -> u64 {
    let status =
        procfs_core::process::Status::from_file("/proc/self/status").expect("this is Linux");
    std::fs::write("/proc/self/clear_refs", "5").expect("the peak can be reset");
    status.vmhwm.expect("the kernel tells the peak")
}

pub fn measure(machine: &Machine, most: u32, table: &mut Table) {
    for ranks in [most / 10, most / 3, most] {
        let (rounds, ends, began) =
            (random_rounds(ranks), Cell::new([Duration::ZERO; 3]), Instant::now());
        take_peak();
        let outcome = simulate(&schedule(machine, ranks), |world| {
            let mark = |phase: usize| {
                let mut all = ends.get();
                all[phase] = all[phase].max(world.time());
                ends.set(all);
            };
            mark(0);
            halo_and_sum(world)?;
            mark(1);
            for [to, from] in rounds.iter().map(|round| round[world.rank() as usize]) {
                exchange(world, to, from)?;
            }
            mark(2);
            Ok(())
        });
        let total = |counter: fn(&mpi_core::Counters) -> u64| {
            outcome.counters.iter().map(counter).sum::<u64>()
        };
        let (fallbacks, reconnects) = (total(|it| it.fallbacks), total(|it| it.reconnects));
        let (queue_pairs, [started, summed, ended]) =
            (outcome.queue_pairs.unwrap_or(0), ends.get());
        println!(
            "{ranks} ranks: start-up {started:.1?}, halo and allreduce {:.1?}, random peers {:.1?}; \
             {fallbacks} fallbacks, {reconnects} reconnects; at most {queue_pairs} queue pairs on a card \
             and {} sockets a rank; {} KiB a rank, with the model; {:.0?} of real time",
            summed - started,
            ended - summed,
            outcome.control_sockets,
            take_peak() / u64::from(ranks),
            began.elapsed(),
        );

        let is_bound = queue_pairs <= MAX_QP && total(|it| it.datagram_links) > 0;
        table.demand(&format!("{ranks} ranks"), fallbacks + reconnects == 0 && is_bound);
    }
}

pub fn failures(machine: &Machine, ranks: u32, table: &mut Table) {
    let (mut schedule, since) = (schedule(machine, ranks), Cell::new(Duration::ZERO));
    let mut judge = |name: &str, outcome: Outcome, verdict, provable: Duration| {
        let (took, lines) =
            (outcome.elapsed.saturating_sub(provable), outcome.report.to_string().lines().count());
        println!(
            "{name} among {ranks} ranks: named {took:.2?} after it is provable, in {lines} lines"
        );
        println!("{}", outcome.report);
        table.demand(name, outcome.verdict() == verdict && took <= SOON && lines <= SCREEN_LINES);
    };
    let (first, second) = (7, ranks - 7);
    let deadlock = |world: &Communicator<'_>| {
        halo_and_sum(world)?;
        if [first, second].contains(&world.rank()) {
            since.set(world.time());
            world.receive::<u8>(&mut [], first + second - world.rank(), 1)?;
        }
        world.barrier()
    };
    let outcome = keel::subject(&deadlock).run(&schedule, Record::Verdict);
    judge("a deadlock", outcome, Verdict::Deadlock, since.get());

    let at = Some(Label { message: 0, step: Step::Eager, attempt: 0 });
    schedule.faults.push(Fault {
        from: Rank(second),
        to: Rank(first),
        at,
        effect: Effect::DeadHost,
    });
    let dying = |world: &Communicator<'_>| {
        halo_and_sum(world)?;
        if [first, second].contains(&world.rank()) {
            since.set(world.time());
            (0..2).try_for_each(|_| {
                exchange(world, first + second - world.rank(), first + second - world.rank())
            })?;
        }
        halo_and_sum(world)
    };
    let outcome = keel::subject(&dying).run(&schedule, Record::Verdict);
    // A host that is silent may only be cut off for a while, until the deadline has passed.
    judge(
        "a dead host",
        outcome,
        Verdict::Unreachable,
        since.get() + schedule.config.path_deadline,
    );
}
