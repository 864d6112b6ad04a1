//! The safe Rust API, as a user's tests would use it.

mod collectives;
mod elements;
mod messages;
mod sections;
mod simulation;
mod windows;

use keel::{Communicator, Result, Simulation};

/// Runs `rank` under a few schedules, with faults.
#[track_caller]
fn passes(ranks: u32, rank: impl Fn(&Communicator) -> Result<()> + Sync) {
    Simulation::new(ranks).seeds(0..12).search(rank).unwrap();
}
