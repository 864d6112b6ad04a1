//! `keel status`: what each rank of a live job waits for.

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::bail;
use mpi_core::report::Inert;
use mpi_runtime::status::{self, LiveJob};

#[derive(clap::Args)]
pub struct Args {
    /// The job's name, or a part of it such as Slurm's job id. It may be left out if you have
    /// only one job on this host.
    job: Option<String>,
    /// Show only this rank, with more of its operations, links and events.
    #[arg(long, conflicts_with = "list")]
    rank: Option<u32>,
    /// Only list your jobs on this host.
    #[arg(long, conflicts_with = "job")]
    list: bool,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let jobs = status::jobs()?;
    let lines = if args.list {
        jobs.iter().map(describe).collect()
    } else {
        let job = choose(&jobs, args.job.as_deref())?;
        args.rank.map_or_else(|| job.status(), |rank| job.rank_status(rank))?
    };
    let mut stdout = io::stdout().lock();
    match lines.iter().try_for_each(|line| writeln!(stdout, "{}", Inert(line))) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(ExitCode::SUCCESS),
    }
}

fn choose<'a>(jobs: &'a [LiveJob], wanted: Option<&str>) -> anyhow::Result<&'a LiveJob> {
    if let Some(exact) = jobs.iter().find(|job| Some(job.name()) == wanted) {
        return Ok(exact);
    }
    let fits = |job: &&LiveJob| job.name().contains(wanted.unwrap_or_default());
    match jobs.iter().filter(fits).collect::<Vec<_>>()[..] {
        [only] => Ok(only),
        [] => bail!(
            "you have no job{} on this host\n  Run `keel status` on a host with one of its ranks; \
             under Slurm, with `srun --overlap --jobid=JOB -N1 -n1 keel status`.",
            wanted.map(|name| format!(" named {name:?}")).unwrap_or_default()
        ),
        ref several => {
            let lines = several.iter().map(|job| format!("\n  {}", Inert(&describe(job))));
            bail!("name one of these jobs:{}", lines.collect::<String>())
        }
    }
}

fn describe(job: &LiveJob) -> String {
    format!("{}  {}", job.name(), job.description().as_deref().unwrap_or("does not answer"))
}
