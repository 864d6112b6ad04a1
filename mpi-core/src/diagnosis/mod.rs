//! Why a job does not go on. A timer starts a diagnosis; only proof ends a job.
//!
//! Read `snapshot.rs` first, which is what a rank tells of itself, then `graph.rs`, which finds
//! the ranks that can never act again.

mod calls;
mod circuit;
mod graph;
mod members;
mod mismatch;
mod near_miss;
mod proof;
mod snapshot;
mod status;
mod surroundings;
#[cfg(test)]
mod tests;

pub use members::Members;
pub use proof::{Finding, prove};
pub use snapshot::*;
pub use status::{stall, status};
pub use surroundings::Surroundings;
