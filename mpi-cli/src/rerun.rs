//! `keel replay` on a real fabric.

use std::fs::File;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, ensure};
use fabric_trait::FabricKind;
use mpi_sim::ScheduleFile;
use mpi_sim::rerun::{self, Judgement};
use serde::Serialize;

use crate::launch::{Ending, Flags, Job};

/// The JSON of `--report`. A real run has no digest.
#[derive(Serialize)]
struct Json {
    #[serde(flatten)]
    judgement: Judgement,
    status: u8,
    schedules: u64,
    /// As `mpiexec --report` would write it.
    job: Ending,
}

/// Runs the job of `file`, which was read from `path`, and prints how that compares.
pub fn run(
    file: &ScheduleFile,
    path: &Path,
    fabric: FabricKind,
    mut flags: Flags,
    report: Option<&Path>,
) -> anyhow::Result<ExitCode> {
    let (schedule, section) = (&file.schedule, &mut flags.section);
    anyhow::ensure!(
        schedule.spawned == 0,
        "a run that spawns can be replayed only in the simulator"
    );
    let ranks = schedule.ranks();
    ensure!(
        section.ranks.take().is_none_or(|asked| asked == ranks),
        "the schedule is for {ranks} ranks; leave out -n"
    );
    section.wdir.get_or_insert(file.folder.clone());
    if let Some(input) = &file.input {
        let opened = File::open(input).with_context(|| format!("cannot read {input:?}"))?;
        nix::unistd::dup2_stdin(opened)?;
    }
    let mut job = Job::new(&flags, file.command.iter().map(Into::into).collect())?;
    job.arrange(&rerun::hosts(schedule, fabric))?;
    for (name, value) in rerun::variables(schedule, path, fabric) {
        job.set_variable(name, value);
    }
    let ending = job.run()?;
    let judgement = rerun::judge(file, fabric, &ending.report, &ending.marks);
    eprintln!("{}", judgement.report);
    let status = ending.status.max(judgement.report.verdict.ends_job().into());
    let json = Json { judgement, status, schedules: 1, job: ending };
    Ok(crate::report_file::write_last(report, &json, status).into())
}
