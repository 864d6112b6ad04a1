//! A simulated job.

mod start;

pub use start::start;
