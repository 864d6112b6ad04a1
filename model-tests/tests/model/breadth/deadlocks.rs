//! Deadlocks in collectives and in window synchronisation are proved, and the report names them.

use super::communicator_model::{Known, group_of};
use super::data::Words;
use super::windows::{open, sync};
use fabric_trait::fault::FaultList;
use mpi_core::report::Verdict;
use mpi_core::{Buffer, Collective, Lock, WindowId};
use mpi_runtime::Process;
use mpi_sim::Schedule;

/// Three ranks that share a window run `rank`, under several schedules with faults.
fn assert_deadlock(words: &[&str], rank: impl Fn(&Process, &Known, WindowId)) {
    for seed in 0..8 {
        let outcome = mpi_sim::run(&Schedule::draw(seed, 3, &FaultList::all()), |process| {
            let (world, memory) = (Known::world(process), Words::new(&[0], 1));
            // SAFETY: the window is never accessed.
            let window = unsafe { open(&mut process.enter("MPI_Win_create"), &world, &memory) };
            rank(process, &world, window.id);
            Ok(())
        });
        let report = outcome.report.to_string();
        assert_eq!(outcome.verdict(), Verdict::Deadlock, "seed {seed}: {report}");
        assert!(words.iter().all(|word| report.contains(word)), "seed {seed}: {report}");
    }
}

fn barrier(process: &Process, world: &Known) {
    process.enter("MPI_Barrier").blocking_collective(&world.comm, &Collective::Barrier).unwrap();
}

#[test]
fn a_receive_that_keeps_a_rank_from_a_barrier() {
    assert_deadlock(&["MPI_Barrier", "MPI_Recv", "MPI_COMM_WORLD"], |process, world, _| {
        if world.me() == 1 {
            process.enter("MPI_Recv").blocking_receive(
                mpi_core::Pattern::new(world.comm.context(), Some(0), None),
                &Buffer::empty(),
                drop,
            );
        }
        barrier(process, world);
    });
}

#[test]
fn a_fence_against_a_barrier() {
    assert_deadlock(&["MPI_Win_fence", "MPI_Barrier"], |process, world, id| {
        if world.me() == 2 {
            barrier(process, world);
        }
        sync(&mut process.enter("MPI_Win_fence"), |call| call.start_fence(id, true));
    });
}

#[test]
fn starts_that_nobody_has_posted_for() {
    assert_deadlock(&["MPI_Win_start", "MPI_Win_post by rank 1"], |process, world, id| {
        let next = group_of(&[(world.me() + 1) % 3]);
        sync(&mut process.enter("MPI_Win_start"), |call| call.start_epoch(id, &next));
    });
}

#[test]
fn waits_for_origins_that_never_complete() {
    assert_deadlock(&["MPI_Win_wait", "MPI_Win_complete by rank 1"], |process, world, id| {
        process.enter("MPI_Win_post").rma().post(id, &group_of(&[(world.me() + 1) % 3])).unwrap();
        sync(&mut process.enter("MPI_Win_wait"), |call| call.rma().exposure(id));
    });
}

#[test]
fn locks_that_are_taken_in_a_circle() {
    assert_deadlock(&["the lock of rank 1", "holding that of rank 0"], |process, world, id| {
        let lock = |rank| {
            sync(&mut process.enter("MPI_Win_lock"), |call| {
                call.rma().lock(id, rank, Lock::Exclusive)
            })
        };
        lock(world.me());
        barrier(process, world);
        lock((world.me() + 1) % 3);
    });
}
