//! The one way for a process to become a rank, whatever started it.

use mpi_core::report::Report;
use mpi_runtime::{Process, ThreadLevel};
use std::sync::Arc;

/// Joins the job that this process was launched into, simulated or real, or makes a job of one.
pub fn start(level: ThreadLevel) -> Result<Arc<Process>, Report> {
    mpi_runtime::crash::watch();
    let pipes = crate::guest::claim_pipes();
    mpi_runtime::side_channel::join(pipes.is_some());
    if let Some(wire) = pipes {
        return crate::guest::join(wire, level);
    }
    crate::rerun::start(level)
        .unwrap_or_else(|| Process::start(level).inspect(|it| crate::recording::attach(it)))
}
