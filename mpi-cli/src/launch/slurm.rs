//! The hosts of a Slurm allocation, and the one job step that starts an agent on each.

use std::env;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, ensure};

use super::hosts::Slots;
use super::placement::MOST_RANKS;

/// What srun would take from the allocation as a request for each task. The agent is one task, and
/// needs all that the job has on its host. Ranks get these variables back.
const REQUESTS: &[&str] = &[
    "SLURM_CPUS_PER_TASK",
    "SLURM_DISTRIBUTION",
    "SLURM_EXACT",
    "SLURM_GPUS_PER_TASK",
    "SLURM_HOSTFILE",
    "SLURM_LABELIO",
    "SLURM_NTASKS_PER_CORE",
    "SLURM_NTASKS_PER_GPU",
    "SLURM_NTASKS_PER_NODE",
    "SLURM_NTASKS_PER_SOCKET",
    "SLURM_STDERRMODE",
    "SLURM_STDOUTMODE",
    "SLURM_TRES_PER_TASK",
    "SLURM_UNBUFFEREDIO",
    "SRUN_CPUS_PER_TASK",
];

pub fn in_allocation() -> bool {
    env::var_os("SLURM_JOB_ID").is_some() && env::var_os("SLURM_JOB_NODELIST").is_some()
}

/// The allocation's hosts, with a slot for each task.
pub fn slots() -> anyhow::Result<Vec<Slots>> {
    // Without a list, scontrol expands the allocation's.
    let output = Command::new("scontrol").args(["show", "hostnames"]).output();
    let output = output.context("cannot run scontrol to list the hosts of the Slurm allocation")?;
    let hosts: Vec<_> = String::from_utf8_lossy(&output.stdout).lines().map(String::from).collect();
    ensure!(
        output.status.success() && !hosts.is_empty(),
        "scontrol cannot list the hosts of the Slurm allocation: {}",
        String::from_utf8_lossy(&output.stderr).trim()
    );
    // Inside a step on fewer hosts than the job has, the tasks are the step's.
    let counts = ["SLURM_TASKS_PER_NODE", "SLURM_JOB_CPUS_PER_NODE"].iter().find_map(|name| {
        parse_counts(&env::var(name).ok()?).filter(|counts| counts.len() == hosts.len())
    });
    let counts = counts.context("SLURM_TASKS_PER_NODE does not fit SLURM_JOB_NODELIST")?;
    Ok(hosts.into_iter().zip(counts).map(|(host, count)| Slots::new(host, count)).collect())
}

/// Expands `2(x3),1` to 2, 2, 2, 1.
fn parse_counts(text: &str) -> Option<Vec<u32>> {
    let mut counts = Vec::new();
    for entry in text.split(',') {
        let (count, times) = entry.trim_end_matches(')').split_once("(x").unwrap_or((entry, "1"));
        let count = count.parse().ok().filter(|&count| count > 0)?;
        let length = counts.len() + times.parse::<u32>().ok()? as usize;
        counts.resize(Some(length).filter(|&length| length <= MOST_RANKS as usize)?, count);
    }
    Some(counts)
}

pub fn srun(hosts: &[&str], keel: &Path) -> Command {
    let mut srun = Command::new("srun");
    srun.arg(format!("--nodelist={}", hosts.join(",")))
        .args([format!("--nodes={}", hosts.len()), format!("--ntasks={}", hosts.len())])
        .args(["--ntasks-per-node=1", "--mpi=none", "--cpu-bind=none", "--export=ALL"])
        .args(["--input=all", "--kill-on-bad-exit", "--wait=0", "--job-name=keel"])
        // As a variable, since Slurm before 20.11 refuses the flag and needs none.
        .env("SLURM_OVERLAP", "1")
        .arg(keel)
        .arg("agent")
        .args(["--slurm-nodes", &hosts.join(",")]);
    for request in REQUESTS {
        srun.env_remove(request);
    }
    srun
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn repeated_counts_are_expanded() {
        assert_eq!(parse_counts("2(x3),1"), Some(vec![2, 2, 2, 1]));
        for bad in ["", "0", "2(x)", "2(x4000000000)", "two"] {
            assert_eq!(parse_counts(bad), None, "{bad}");
        }
    }
}
