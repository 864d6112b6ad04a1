//! `keel doctor`: checks hosts and the paths between them.
//!
//! It is a job with one rank on each host, so it takes the road that a user's job would. Each rank
//! writes what it finds as lines of JSON. The command runs that job in a child, to read them.

mod finding;
mod host;
mod paths;
#[cfg(feature = "verbs")]
mod rdma;
mod summary;

use std::env;
use std::process::{Command, ExitCode, Stdio};

use anyhow::Context;
use mpi_core::report::Verdict;
use mpi_runtime::Settings;

use crate::launch::{Flags, Job, own_binary};
use finding::Finding;

/// Which part of the command a process is.
const ROLE: &str = "KEEL_INTERNAL_DOCTOR";
/// Unless the user sets another. It is long for a login, and short for someone who is waiting.
const STARTUP_DEADLINE: &str = "20s";

#[derive(clap::Args)]
#[command(args_override_self = true)]
pub struct Args {
    #[command(flatten)]
    launch: Flags,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    match env::var(ROLE).as_deref() {
        Ok("launcher") => launch(args.launch),
        Ok(fabric) => examine(fabric),
        Err(_) => consult(),
    }
}

fn consult() -> anyhow::Result<ExitCode> {
    let mut child = Command::new(own_binary()?);
    child.args(env::args_os().skip(1)).env(ROLE, "launcher").stderr(Stdio::inherit());
    let output = child.output().context("cannot start the checks")?;
    // A login script may write lines of its own.
    let lines = output.stdout.split(|&byte| byte == b'\n');
    let findings: Vec<_> = lines.filter_map(|line| serde_json::from_slice(line).ok()).collect();
    if findings.is_empty() {
        return Ok(ExitCode::FAILURE);
    }
    let (table, report) = summary::summarize(findings, output.status.success());
    print!("{table}");
    eprintln!("{report}");
    Ok(if report.verdict == Verdict::Ok { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn launch(mut flags: Flags) -> anyhow::Result<ExitCode> {
    let command = vec![own_binary()?.into(), "doctor".into()];
    flags.output = Default::default();
    let mut job = Job::new(&flags, command)?;
    job.arrange(&Vec::from_iter(0..job.hosts().len() as u32))?;
    let settings = job.settings()?;
    if settings.startup_deadline == Settings::default().startup_deadline {
        job.set_variable("KEEL_STARTUP_DEADLINE", STARTUP_DEADLINE);
    }
    // The ranks talk over TCP, so that they can speak of an RDMA path that is broken.
    job.set_variable(ROLE, settings.fabric.to_string());
    job.set_variable("KEEL_FABRIC", "tcp");
    let ending = job.run()?;
    if ending.status != 0 {
        let fix = "Mend what the report above names. `ssh HOST true` must work with no prompt, \
                   and Keel must be at the same path on every host.";
        Finding::problem("launch", ending.report.summary, fix).on("").emit();
    }
    Ok(ending.status.into())
}

/// One rank's part. `fabric` is the user's KEEL_FABRIC.
fn examine(fabric: &str) -> anyhow::Result<ExitCode> {
    let settings = Settings::from_env()?;
    let name = nix::unistd::gethostname()?.to_string_lossy().into_owned();
    let tell = |finding: Finding| finding.on(&name).emit();
    host::examine().into_iter().for_each(tell);

    #[cfg(feature = "verbs")]
    let nic = (fabric != "tcp").then(|| rdma::examine(&settings, fabric == "verbs", tell));
    #[cfg(not(feature = "verbs"))]
    let nic = (fabric != "tcp").then(|| {
        let (_, fix) = (&settings, "Build Keel with its default features.");
        tell(Finding::note("rdma", "this Keel was built without verbs", fix));
        None::<fabric_shm::Shm>
    });
    let examined = paths::examine(&name, nic.flatten(), tell);
    Ok(if examined { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
