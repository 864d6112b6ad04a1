//! Datatypes, collectives, communicators and windows, each against a sequential model.

mod collective_model;
mod collectives;
mod communicator_model;
mod data;
mod datatypes;
mod deadlocks;
mod partitioned;
mod type_map;
mod window_model;
mod windows;

use data::Oracle;
use fabric_trait::fault::{FaultKind, FaultList};
use mpi_runtime::Process;
use mpi_sim::{Closure, Outcome, Record, Schedule, Search, Subject};
use proptest::test_runner::{Config, RngSeed};
use std::sync::Arc;

const MOST_RANKS: u64 = 17;

fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

/// A program whose choices follow from its schedule's seed.
struct Drawn<F>(F);

impl<F: Fn(Oracle, &Process)> Subject for Drawn<F> {
    fn run(&mut self, schedule: &Schedule, record: Record) -> Outcome {
        let rank = |process: &Arc<Process>| {
            self.0(Oracle(schedule.seed), process);
            Ok(())
        };
        Closure::new(rank).run(schedule, record)
    }
}

/// Runs `rank` under faults, `rounds` times for each number of ranks. `MODEL_ROUNDS` asks for more.
fn check(name: &str, rounds: u64, rank: impl Fn(Oracle, &Process) + Sync) {
    let rounds = std::env::var("MODEL_ROUNDS").map_or(rounds, |more| more.parse().unwrap());
    let draw = |seed| Schedule::draw(seed, 1 + (seed % MOST_RANKS) as u32, &FaultList::all());
    let findings = Search::new(0..rounds * MOST_RANKS).check(name, draw, || Drawn(&rank));
    for kind in [FaultKind::RetryExc, FaultKind::LostCompletion, FaultKind::CreditStarvation] {
        assert!(findings.faults.contains_key(&kind), "{} never fired", kind.name());
    }
}
