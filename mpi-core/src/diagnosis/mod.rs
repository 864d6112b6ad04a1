//! Why a job does not go on. A timer starts a diagnosis; only proof ends a job.
//!
//! Read `snapshot.rs` first, which is what a rank tells of itself, then `graph.rs`, which finds
//! the ranks that can never act again. In production `watch.rs` notices a long wait, and
//! `detector.rs` gathers the snapshots.

mod calls;
mod capture;
mod checks;
mod circuit;
mod collectives;
mod detector;
mod doubt;
mod graph;
mod incidents;
mod inquiry;
mod members;
mod mismatch;
mod near_miss;
mod other_jobs;
mod partitioned;
mod polling;
mod proof;
mod renaming;
mod snapshot;
mod status;
mod survey;
#[cfg(test)]
mod tests;
mod tree;
mod watch;

pub use crate::surroundings::{OtherThreads, Surroundings};
pub(crate) use capture::{Describer, Parts};
pub use detector::Message;
pub use incidents::message_words;
pub use members::Members;
pub use other_jobs::Routed;
pub use proof::{Finding, prove};
pub use snapshot::*;
pub use status::{rank_status, stall, status};
pub use survey::Detail;
pub(crate) use watch::Watch;
pub use watch::{Diagnosis, WaitId};
