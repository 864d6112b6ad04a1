//! The detector that ships, on simulated hosts, where its deadline can be told in virtual time.

use std::time::Duration;

use fabric_trait::fault::FaultList;
use keel::Communicator;
use mpi_core::report::Verdict;
use mpi_sim::{Outcome, Record, Schedule, Subject, What};

use crate::outcomes::assert_says;

const DEADLINE: Duration = Duration::from_secs(5);

fn simulate(schedule: &Schedule, rank: impl Fn(&Communicator) -> keel::Result<()>) -> Outcome {
    keel::subject(&rank).run(schedule, Record::Everything)
}

#[track_caller]
fn assert_in_time(outcome: &Outcome, verdict: Verdict) {
    assert_eq!(outcome.verdict(), verdict, "{}", outcome.report);
    let trace = outcome.trace.as_ref().unwrap();
    let last_call = trace.entries.iter().rfind(|entry| matches!(entry.what, What::Call(_)));
    let silence = Duration::from_nanos(trace.end - last_call.unwrap().at);
    assert!(silence <= DEADLINE, "it took {silence:?}");
}

fn ring_of_receives(world: &Communicator) -> keel::Result<()> {
    world.barrier()?;
    world.receive(&mut [0u8], (world.rank() + 1) % world.size(), 0).map(drop)
}

#[test]
fn a_deadlock_of_a_thousand_ranks_is_proved_in_time_and_fits_on_a_screen() {
    let outcome = simulate(&Schedule::calm(1000), ring_of_receives);
    assert_in_time(&outcome, Verdict::Deadlock);
    let row =
        "ranks 0-999 on 1000 hosts  MPI_Recv(source=rank+1, tag=0, MPI_COMM_WORLD)  detector.rs:";
    assert_says(&outcome.report, &[row]);
    assert_eq!(outcome.report.to_string().lines().count(), 4, "{}", outcome.report);
}

#[test]
fn one_rank_in_three_hundred_with_another_root_is_named_in_time() {
    let outcome = simulate(&Schedule::calm(300), |world| {
        world.broadcast(&mut [0u8], if world.rank() == 77 { 5 } else { 0 })?;
        world.barrier()
    });
    assert_in_time(&outcome, Verdict::Mismatch);
    assert_says(&outcome.report, &["ranks 0-76, 78-299 on", "rank 77 on node77", "root=5"]);
}

#[test]
fn a_cycle_that_closes_after_a_long_wait_is_proved_in_time() {
    let outcome = simulate(&Schedule::calm(3), |world| {
        while world.rank() == 1 && world.time() < Duration::from_secs(100) {}
        ring_of_receives(world)
    });
    assert_in_time(&outcome, Verdict::Deadlock);
    assert_says(&outcome.notices[0], &["stalled: ranks 0 and 2 wait, and rank 1 still computes"]);
}

#[test]
fn no_fault_hides_a_deadlock_or_changes_its_verdict() {
    let mut fired = 0;
    for seed in 0..100 {
        let outcome = simulate(&Schedule::draw(seed, 5, &FaultList::all()), ring_of_receives);
        assert_eq!(outcome.verdict(), Verdict::Deadlock, "seed {seed}: {}", outcome.report);
        fired += outcome.fired.len();
    }
    assert!(fired > 0);
}

#[test]
fn a_snapshot_does_not_grow_with_the_collectives_under_way_and_still_proves_a_deadlock() {
    let mut job = mpi_sim::Closure::new(|process: &std::sync::Arc<mpi_runtime::Process>| {
        let (mut call, world) =
            (process.enter("MPI_Waitall"), mpi_core::Communicator::world(process.rank(), 2));
        if world.rank() == 1 {
            call.blocking_receive(
                mpi_core::Pattern::new(world.context(), Some(0), Some(0)),
                &mpi_core::Buffer::empty(),
                drop,
            );
        }
        call.name_call("MPI_Ibarrier");
        let barrier =
            |_| call.start_collective(&world, &mpi_core::Collective::Barrier, None).unwrap();
        let requests: Vec<_> = (0..2000).map(barrier).collect();
        let pending = call.snapshot().pending;
        assert!(pending.total == 2000 && pending.items.len() < 20, "{}", pending.items.len());
        call.name_call("MPI_Waitall");
        call.wait(mpi_core::Wait::All(&requests));
        Ok(())
    });
    let outcome = job.run(&Schedule::calm(2), Record::Everything);
    assert_in_time(&outcome, Verdict::Deadlock);
    assert_says(&outcome.report, &["MPI_Ibarrier(MPI_COMM_WORLD) and 1997 more"]);
}
