//! A simulated job: ranks as coroutines or as processes, search, shrinking and schedule files. It
//! uses `fabric-sim` for the network and `mpi-runtime` for each rank.
//!
//! A [`Schedule`] decides everything about one run, and a [`Subject`] is what is run. Read
//! `job/mod.rs` first, which gives the ranks their turns, then `rank/mod.rs`, which is one rank's
//! side of a turn. Times are virtual nanoseconds since the start of the job.

pub mod files;
pub mod intercept;
pub mod picture;
pub mod recording;

mod closure;
mod coverage;
mod guest;
mod ignore;
mod job;
mod outcome;
mod program;
mod races;
mod rank;
mod regressions;
mod reply_slot;
pub mod rerun;
mod schedule;
mod search;
mod shrink;
mod start;
mod steps;
mod trace;
mod wire;

pub use closure::{Closure, concurrently, run};
pub use coverage::Coverage;
pub use fabric_sim::{Dice, Fired, Hardware, LinkLayer, Machine, Phase, Timing};
pub use guest::is_simulated;
pub use ignore::{Rule, read_rules};
pub use outcome::{Outcome, Record, Subject};
pub use program::{Launch, Program};
pub use schedule::{
    Decision, Forced, MACHINES, Pacing, Paths, Schedule, ScheduleFile, Steering, machine,
};
pub use search::{Findings, Search};
pub use shrink::shrink;
pub use start::start;
pub use trace::{Entry, Trace, What};
