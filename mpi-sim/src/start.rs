//! The one way for a process to become a rank, whatever started it.

use mpi_core::report::Report;
use mpi_runtime::{Process, Start};
use std::sync::Arc;

/// Joins the job that this process was launched into, simulated or real, or makes a job of one.
pub fn start(start: Start) -> Result<Arc<Process>, Report> {
    if let Some(wire) = crate::guest::claim_pipes() {
        return crate::guest::join(wire, start);
    }
    crate::rerun::start(start).unwrap_or_else(|| Process::start(start))
}
