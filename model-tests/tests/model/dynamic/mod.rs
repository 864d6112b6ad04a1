//! Jobs that spawn, connect and disconnect.

mod program;
mod verdicts;

use fabric_trait::fault::{FaultKind, FaultList};
use mpi_core::{Basic, Buffer, Collective, Communicator, Pattern, SendMode};
use mpi_runtime::{Command, Process};
use mpi_sim::{Closure, Outcome, Record, Schedule, Search, Subject};
use std::sync::Arc;

type Comm = Arc<Communicator>;

/// The tests leave the words alone until the operation is complete.
fn view(words: &mut [u64]) -> Buffer {
    // SAFETY: as above.
    unsafe { Buffer::typed(words.as_mut_ptr().cast(), words.len(), &Basic::Uint64.into()) }
}

fn spawn(process: &Process, comm: &Communicator, root: u32, ranks: u32) -> Comm {
    let commands = || Ok(vec![Command { ranks, ..Command::default() }]);
    process.enter("MPI_Comm_spawn").spawn((comm, root), commands).unwrap()
}

fn disconnect(process: &Process, comm: Comm) {
    process.enter("MPI_Comm_disconnect").blocking_collective(&comm, &Collective::Barrier).unwrap();
}

fn send(process: &Process, comm: &Communicator, to: u32, tag: i32) {
    let mut call = process.enter("MPI_Send");
    call.blocking_send(comm, to, tag, &Buffer::empty(), SendMode::Standard).unwrap();
}

fn receive(process: &Process, comm: &Communicator, from: Option<u32>, tag: i32) {
    let pattern = Pattern::new(comm.context(), from, Some(tag));
    process.enter("MPI_Recv").blocking_receive(pattern, &Buffer::empty(), drop);
}

struct Generated;

impl Subject for Generated {
    fn run(&mut self, schedule: &Schedule, record: Record) -> Outcome {
        let rank = |process: &Arc<Process>| {
            program::play(schedule.seed, process);
            Ok(())
        };
        Closure::new(rank).run(schedule, record)
    }
}

fn draw(seed: u64) -> Schedule {
    Schedule::draw(seed, 1 + (seed % 4) as u32, &FaultList::all())
}

/// `MODEL_ROUNDS` asks for more seeds.
#[test]
fn generated_programs_spawn_connect_and_disconnect_under_faults() {
    let seeds = std::env::var("MODEL_ROUNDS").map_or(60, |more| more.parse().unwrap());
    let findings = Search::new(0..seeds).check("dynamic", draw, || Generated);
    for kind in [FaultKind::ConnectionReset, FaultKind::BrokenControl, FaultKind::PausedRank] {
        assert!(findings.faults.contains_key(&kind), "{} never fired", kind.name());
    }
}

#[test]
fn a_run_with_faults_between_jobs_is_repeated_from_its_schedule() {
    let hits_a_child =
        |it: &Outcome| it.fired.iter().any(|fired| fired.fault.from.0 >= it.schedule.ranks());
    let mut runs = (0..40).map(|seed| Generated.run(&draw(seed), Record::Verdict));
    let first = runs.find(hits_a_child).expect("a fault hits a spawned rank");
    let again = Generated.run(&first.schedule, Record::Everything);
    assert_eq!((again.digest, again.fired), (first.digest, first.fired), "{}", again.report);
}
