//! The ranks that Hydra or Slurm started on this host. Neither ends a job when one of them exits
//! with status 0 before `MPI_Init`, so those that wait must find that out.

use std::fs;

use fabric_trait::Rank;
use procfs_core::process::Stat;

use crate::pmi::OPEN_MPI_SIZE;
use crate::procfs::{ancestors, living_threads, stat, variable_of};

/// If a rank on this host has exited, the living children of the launcher: each with its rank,
/// where that can be read. Both launchers start all of a host's ranks before they answer any.
pub(super) fn survivors() -> Option<Vec<Option<Rank>>> {
    // Open MPI answers ranks while it starts others, and may itself be a task of Slurm's.
    if is_under_open_mpi() {
        return None;
    }
    let (launcher, started) = ancestors().find_map(|it| Some((it.pid, ranks_started_by(&it)?)))?;
    let mut children = Vec::new();
    for thread in fs::read_dir(format!("/proc/{launcher}/task")).ok()? {
        let list = fs::read_to_string(thread.ok()?.path().join("children")).ok()?;
        children.extend(list.split_whitespace().map(str::to_owned));
    }
    children.retain(|child| !stat(child).is_ok_and(|it| living_threads(&it) == 0));
    (children.len() < started).then(|| children.iter().map(|child| rank_of(child)).collect())
}

/// `None` unless `process` is a launcher that has said how many ranks it started.
fn ranks_started_by(process: &Stat) -> Option<usize> {
    match process.comm.as_str() {
        "hydra_pmi_proxy" => std::env::var("MPI_LOCALNRANKS").ok()?.parse().ok(),
        "slurmstepd" => Some(std::env::var("SLURM_GTIDS").ok()?.split(',').count()),
        _ => None,
    }
}

fn rank_of(process: &str) -> Option<Rank> {
    let rank = variable_of(process, "PMI_RANK").or_else(|| variable_of(process, "PMIX_RANK"));
    rank?.parse().ok().map(Rank)
}

/// Open MPI's variables are also inherited by the tasks of a launcher that one of its ranks runs.
pub(super) fn is_under_open_mpi() -> bool {
    let is_launcher =
        |it: &Stat| ranks_started_by(it).is_some() || variable_of(it.pid, OPEN_MPI_SIZE).is_none();
    std::env::var_os(OPEN_MPI_SIZE).is_some()
        && ancestors().find(is_launcher).is_none_or(|it| ranks_started_by(&it).is_none())
}
