//! Deadlocks are named across jobs, and waits that may end are left alone.

use super::{Comm, disconnect, receive, send, spawn};
use fabric_trait::fault::FaultList;
use mpi_core::report::Verdict;
use mpi_core::{Collective, Communicator, ErrorClass};
use mpi_runtime::Process;
use mpi_sim::Schedule;
use std::sync::Mutex;
use std::time::Duration;

fn world(process: &Process) -> Communicator {
    Communicator::world(process.rank(), process.size())
}

fn only(process: &Process) -> Communicator {
    Communicator::only(process.rank())
}

/// Runs two ranks, which are given the parent if they were spawned, under schedules with faults.
fn assert_verdict(verdict: Verdict, words: &[&str], rank: impl Fn(&Process, Option<Comm>)) {
    for seed in 0..6 {
        let outcome = mpi_sim::run(&Schedule::draw(seed, 2, &FaultList::all()), |process| {
            rank(process, process.take_parent());
            Ok(())
        });
        let report = outcome.report.to_string();
        assert_eq!(outcome.verdict(), verdict, "seed {seed}: {report}");
        assert!(words.iter().all(|word| report.contains(word)), "seed {seed}: {report}");
    }
}

#[test]
fn a_parent_and_a_child_that_wait_for_each_other() {
    let words = [
        "rank 1 and rank 2 of job 1 wait for each other",
        "job 1 is 3 ranks",
        "Is tag 8 meant to be 7?",
    ];
    assert_verdict(Verdict::Deadlock, &words, |process, parent| match parent {
        Some(parent) if process.rank().0 == 2 => {
            send(process, &parent, 0, 7);
            receive(process, &parent, Some(0), 9);
        }
        // Rank 0, which holds the inquiry, has never heard of the children.
        None if process.rank().0 == 1 => {
            receive(process, &spawn(process, &only(process), 0, 3), Some(2), 8)
        }
        _ => {}
    });
}

#[test]
fn a_wait_that_leads_through_a_child_to_a_grandchild() {
    assert_verdict(Verdict::Deadlock, &["rank 0 of job 2", "MPI_Barrier"], |process, parent| {
        let barrier = |comm: &Communicator| {
            process.enter("MPI_Barrier").blocking_collective(comm, &Collective::Barrier).unwrap();
        };
        match (parent, process.size()) {
            (None, _) => receive(process, &spawn(process, &world(process), 0, 3), None, 0),
            (Some(_held), 3) => barrier(&spawn(process, &world(process), 1, 1)),
            (Some(parent), _) => receive(process, &parent, Some(0), 0),
        }
    });
}

#[test]
fn a_child_waits_for_a_parent_that_stays_in_finalize() {
    let words = ["rank 0 of job 1 waits for rank 0, which is in MPI_Finalize"];
    assert_verdict(Verdict::Deadlock, &words, |process, parent| match parent {
        Some(parent) => receive(process, &parent, Some(0), 0),
        None => drop(spawn(process, &world(process), 1, 1)),
    });
}

#[test]
fn an_accept_with_no_client_is_only_stalled() {
    assert_verdict(Verdict::Stalled, &["MPI_Comm_accept for a client"], |process, _| {
        let port = process.enter("MPI_Open_port").open_port().unwrap();
        process.enter("MPI_Comm_accept").accept((&world(process), 0), || Ok(port.into())).unwrap();
    });
}

#[test]
fn a_receive_on_a_freed_communicator_waits_for_a_slow_child() {
    assert_verdict(Verdict::Ok, &[], |process, parent| {
        if let Some(parent) = parent {
            let began = process.now();
            while process.now() - began < Duration::from_secs(5) {
                process.host().sleep(process.host().ticket(), Some(began + Duration::from_secs(5)));
                process.enter("MPI_Test").poll();
            }
            return (0..2).for_each(|to| send(process, &parent, to, 0));
        }
        let context = spawn(process, &world(process), 0, 1).context();
        let pattern = mpi_core::Pattern::new(context, Some(0), None);
        process.enter("MPI_Wait").blocking_receive(pattern, &mpi_core::Buffer::empty(), drop);
    });
}

#[test]
fn a_connect_fails_on_every_rank_if_its_port_is_idle_or_its_owner_has_left() {
    let port = Mutex::new(Vec::new());
    assert_verdict(Verdict::Ok, &[], |process, parent| {
        if let Some(parent) = parent {
            *port.lock().unwrap() = process.enter("MPI_Open_port").open_port().unwrap().into();
            (0..2).for_each(|to| send(process, &parent, to, 0));
            return disconnect(process, parent);
        }
        let world = world(process);
        let child = spawn(process, &world, 0, 1);
        receive(process, &child, Some(0), 0);
        let connect = |timeout| {
            let port = || Ok((port.lock().unwrap().clone(), timeout));
            process.enter("MPI_Comm_connect").connect((&world, 1), port).unwrap_err()
        };
        let late = connect(Some(Duration::from_secs(3)));
        assert!(late.class == ErrorClass::Port && late.message.contains("in 3s"), "{late}");
        disconnect(process, child);
        for _ in 0..2 {
            let gone = connect(None);
            assert!(gone.class == ErrorClass::Port && !gone.message.contains("accepted"), "{gone}");
        }
    });
}
