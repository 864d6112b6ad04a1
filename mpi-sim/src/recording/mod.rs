//! `mpiexec --record`: what MPI left open in a real job, and the faults that it met.
//!
//! A rank stores words in memory that its agent shares (`area.rs`, `tape.rs`), so they outlive it.
//! The agent packs them into lines (`collector.rs`, `stored.rs`), which `mpiexec` appends to the
//! file. `read.rs` makes a schedule of those, and `replay.rs` runs and judges it.

mod area;
mod collector;
mod faults;
mod read;
mod replay;
mod stored;
mod tape;
#[cfg(test)]
mod tests;

pub use area::VARIABLE;
pub use collector::Collector;
pub use read::{Recording, Saved};
pub use stored::{Heading, last_line};
pub(crate) use tape::attach;
