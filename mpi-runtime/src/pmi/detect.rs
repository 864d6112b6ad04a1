//! Tells from the environment what started this process.

use std::os::fd::RawFd;

use fabric_trait::Rank;
use mpi_core::report::{Report, Verdict};

/// The most ranks that a job can have, since MPI counts them in an `int`.
const MOST_RANKS: u32 = i32::MAX as u32;

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Launch {
    /// No launcher: a job of one rank.
    Alone,
    Pmi1 {
        socket: RawFd,
        rank: Rank,
        size: u32,
    },
    Pmix {
        rank: Rank,
    },
}

/// A launcher that has left its variables, and no way to speak to it.
struct Foreign {
    name: &'static str,
    variable: &'static str,
    /// Whether the variable counts the job's tasks, so that `1` is harmless.
    counts_tasks: bool,
    advice: &'static str,
}

impl Foreign {
    const fn new(name: &'static str, variable: &'static str, counts_tasks: bool) -> Self {
        Self { name, variable, counts_tasks, advice: USE_MPIEXEC }
    }
}

pub(crate) const OPEN_MPI_SIZE: &str = "OMPI_COMM_WORLD_SIZE";
const USE_MPIEXEC: &str =
    "Start the program with Keel's `mpiexec`, or with `srun --mpi=pmi2` or `--mpi=pmix`.";

/// The innermost launcher comes first: Open MPI's daemons are themselves Slurm tasks.
/// A batch script sets `SLURM_NTASKS` too, so only the count of a step's tasks is a sign.
const FOREIGN: &[Foreign] = &[
    Foreign::new("Open MPI's mpirun", OPEN_MPI_SIZE, true),
    Foreign {
        name: "a launcher that offers PMI on a port",
        variable: "PMI_PORT",
        counts_tasks: false,
        advice: "Leave out Hydra's `-pmi-port`, or start the program with Keel's `mpiexec`.",
    },
    Foreign::new("MVAPICH's mpirun_rsh", "MPIRUN_NPROCS", true),
    Foreign {
        name: "srun without its pmi2 or pmix plug-in",
        variable: "SLURM_STEP_NUM_TASKS",
        counts_tasks: true,
        advice: "Use `srun --mpi=pmi2` or `--mpi=pmix`, or set MpiDefault in slurm.conf.",
    },
    Foreign::new("a launcher that gave it no PMIX_NAMESPACE", "PMIX_RANK", false),
    Foreign::new("Cray's PALS", "PALS_RANKID", false),
    Foreign::new("a launcher that gave it no PMI_FD", "PMI_SIZE", true),
];

/// Launchers that run inside each other leave the outer one's variables set. Those that speak PMIx
/// close what they inherit, so a `PMI_FD` that `is_socket` is the inner one's.
pub(crate) fn detect(
    variable: impl Fn(&str) -> Option<String>,
    is_socket: impl Fn(RawFd) -> bool,
) -> Result<Launch, Report> {
    let number = |name, allowed| number(name, variable(name), allowed);
    let socket = variable("PMI_FD").map(|_| number("PMI_FD", 0..MOST_RANKS).map(|it| it as RawFd));
    let is_open = matches!(socket, Some(Ok(socket)) if is_socket(socket));
    if !is_open && variable("PMIX_RANK").and(variable("PMIX_NAMESPACE")).is_some() {
        return Ok(Launch::Pmix { rank: Rank(number("PMIX_RANK", 0..MOST_RANKS)?) });
    }
    if let Some(socket) = socket.transpose()? {
        let size = number("PMI_SIZE", 1..MOST_RANKS + 1)?;
        return Ok(Launch::Pmi1 { socket, rank: Rank(number("PMI_RANK", 0..size)?), size });
    }
    // Keel's launcher sets Open MPI's variables too, for scripts.
    let is_keels = variable(crate::side_channel::VARIABLE).is_some();
    for Foreign { name, variable: sign, counts_tasks, advice } in FOREIGN {
        let is_harmless =
            |value: &str| *counts_tasks && value == "1" || is_keels && *sign == OPEN_MPI_SIZE;
        if let Some(value) = variable(sign).filter(|value| !is_harmless(value)) {
            let summary = format!("this rank was started by {name}, and cannot speak to it");
            return Err(Report::new(Verdict::Misconfigured, summary)
                .evidence(format!(
                    "{sign}={value:.80} is set, with neither PMI_FD nor PMIX_NAMESPACE"
                ))
                .advice(*advice));
        }
    }
    Ok(Launch::Alone)
}

/// Whether the innermost launcher says that it started one process. The error is for a rank that
/// PMIx tells so, though its launcher started more: PMIx is then that of an outer job.
pub(crate) fn lone_rank(
    variable: impl Fn(&str) -> Option<String>,
    is_under_open_mpi: bool,
) -> Result<bool, Report> {
    let signs = [OPEN_MPI_SIZE, "MPIRUN_NPROCS", "SLURM_STEP_NUM_TASKS", "PMI_SIZE", "PMI_PORT"];
    let mut counts = signs.into_iter().filter_map(|sign| Some((sign, variable(sign)?))).peekable();
    let is_told = counts.peek().is_some();
    // Open MPI's daemons are themselves Slurm tasks.
    let heeded = if is_under_open_mpi { 1 } else { signs.len() };
    let Some((sign, count)) = counts.take(heeded).find(|(_, count)| count != "1") else {
        return Ok(is_told);
    };
    Err(Report::new(Verdict::Misconfigured, "this rank would run as a job of one")
        .evidence(format!("{sign}={count:.80} is set, but PMIx knows of only one rank"))
        .evidence("the PMIX_ variables come from an outer job, such as a shell that srun started")
        .advice(USE_MPIEXEC))
}

fn number(name: &str, text: Option<String>, allowed: std::ops::Range<u32>) -> Result<u32, Report> {
    let number = text.as_ref().and_then(|text| text.parse().ok());
    number.filter(|number| allowed.contains(number)).ok_or_else(|| {
        let found = text.map_or("is not set".to_owned(), |text| format!("is `{text:.80}`"));
        let (low, high) = (allowed.start, allowed.end - 1);
        Report::new(Verdict::Misconfigured, format!("the launcher's {name} {found}"))
            .evidence(format!("it must be a number from {low} to {high}"))
            .advice(USE_MPIEXEC)
    })
}
