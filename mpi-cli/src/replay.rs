//! `keel replay`: runs a saved schedule again, and holds the run against the saved one.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, ensure};
use fabric_trait::{FabricKind, Rank};
use mpi_core::report::Verdict;
use mpi_sim::recording::{Recording, Saved};
use mpi_sim::{Findings, Launch, Outcome, Program, Record, ScheduleFile, Search, Subject};

use crate::launch::Flags;
use crate::rerun;
use crate::simulate::{self, Ignoring, Reporting};

/// Runs a saved schedule again.
#[derive(clap::Args)]
pub struct Args {
    /// A file written by `keel sim --save` or `mpiexec --record`
    file: PathBuf,

    /// What carries messages. All but sim run a real job, which takes the launch flags
    #[arg(long, default_value = "sim", value_parser = ["sim", "shm", "tcp", "verbs"])]
    fabric: String,

    /// Runs this rank under gdb, which also stops it where a failing job ends
    #[arg(long, value_name = "RANK")]
    gdb: Option<u32>,

    /// The words to put before that rank's command
    #[arg(long, value_name = "COMMAND", default_value = "gdb -q --args", requires = "gdb")]
    debugger: String,

    /// A file for rank 0's standard input, which a recording does not hold
    #[arg(long, value_name = "FILE")]
    input: Option<PathBuf>,

    /// Leaves a recording that fails as it is
    #[arg(long)]
    no_shrink: bool,

    /// Writes the schedule of this run, which for a recording that fails is shrunk
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,

    #[command(flatten)]
    ignoring: Ignoring,

    #[command(flatten)]
    reporting: Reporting,

    /// A command to run here in place of the saved one, as when the program has moved
    #[arg(value_name = "PROGRAM", last = true)]
    command: Vec<String>,

    #[command(flatten)]
    launch: Flags,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    args.reporting.guard(args.save.as_deref(), || {
        let mut saved = Saved::read(&args.file)?;
        let file = saved.file_mut();
        file.schedule.ignored.extend(args.ignoring.rules()?);
        if let Some(input) = &args.input {
            ensure!(input.is_file(), "--input must name a plain file, and {input:?} is none");
            file.input = Some(std::path::absolute(input)?);
        }
        let is_same = |it: &PathBuf| it.canonicalize().ok() == args.file.canonicalize().ok();
        ensure!(!args.save.as_ref().is_some_and(is_same), "--save names the file that is replayed");
        if !args.command.is_empty() {
            (file.command, file.folder) = (args.command.clone(), std::env::current_dir()?);
        }
        ensure!(
            !file.command.is_empty(),
            "{:?} is the schedule of a Rust closure; name a program after `--`",
            args.file
        );
        let fabric = match args.fabric.as_str() {
            "shm" => FabricKind::Shm,
            "tcp" => FabricKind::Tcp,
            "verbs" => FabricKind::Verbs,
            _ => return simulate(&args, &saved),
        };
        ensure!(
            args.gdb.is_none() && args.save.is_none() && !args.reporting.needs_the_simulator(),
            "--gdb, --save, --html, --perfetto and --coverage need --fabric sim"
        );
        rerun::run(file, &args.file, fabric, args.launch.clone(), args.reporting.report.as_deref())
    })
}

fn simulate(args: &Args, saved: &Saved) -> anyhow::Result<ExitCode> {
    let (file, section) = (saved.file(), &args.launch.section);
    ensure!(
        section.hosts.is_empty() && section.hostfile.is_none(),
        "the simulator uses no hosts; add --fabric verbs or --fabric tcp"
    );
    let Flags { genv, export, .. } = &args.launch;
    ensure!(
        section.ranks.is_none_or(|asked| asked == file.schedule.ranks())
            && section.wdir.is_none()
            && [&section.env, genv, export].iter().all(|variables| variables.is_empty()),
        "the simulator takes its ranks and folder from the schedule, and this shell's variables"
    );
    crate::launch::allow_descriptors(2 * u64::from(file.schedule.ranks()))?;
    let mut launch = simulate::launch(&file.command, &file.folder)?;
    (launch.input, launch.patience) = (file.input.clone(), args.reporting.patience);
    launch.time_limit = args.reporting.time_limit;
    if let Some(rank) = args.gdb {
        let ranks = file.schedule.ranks();
        ensure!(rank < ranks, "--gdb {rank} names no rank: the schedule has {ranks}");
        let mut words = shell_words::split(&args.debugger).context("cannot read --debugger")?;
        // The simulator takes each of the program's system calls as this signal.
        if let Some(gdb) = words.iter().position(|word| word.ends_with("gdb")) {
            let quiet = ["-iex", "handle SIGSYS nostop noprint pass"].map(String::from);
            words.splice(gdb + 1..gdb + 1, quiet);
        }
        launch.debugged = Some((Rank(rank), words.into_iter().map(Into::into).collect()));
    }
    let outcome = match saved {
        Saved::Recording(recording) => repeat(args, recording, launch),
        Saved::Schedule(file) => {
            let mut outcome = Program::new(launch).run(&file.to_replay(), Record::Everything);
            file.judge(&mut outcome);
            outcome
        }
    };
    let mut findings = Findings::default();
    findings.count(&outcome);
    let mut report = match outcome.verdict() {
        Verdict::Ok => outcome.report.clone(),
        _ => simulate::explain(&outcome),
    };
    if let Saved::Recording(recording) = saved {
        report.evidence.extend(recording.describe());
    }
    if let Some(path) = &args.save {
        let mut new = ScheduleFile::new(&outcome);
        (new.command, new.folder) = (file.command.clone(), file.folder.clone());
        new.input.clone_from(&file.input);
        match outcome.verdict() {
            Verdict::Diverged | Verdict::Misconfigured => {
                report.advice.push("The run is not the job's, so it is not saved.".to_owned())
            }
            _ => new.write(path).unwrap_or_else(|it| simulate::add_unwritten(&mut report, it)),
        }
    }
    args.reporting.finish(&file.command, report, file.schedule.seed, &findings, Some(&outcome))
}

/// Replays a recording, and shrinks it if it fails. A debugger gets the first run alone.
fn repeat(args: &Args, recording: &Recording, mut launch: Launch) -> Outcome {
    let is_debugged = launch.debugged.is_some();
    let outcome = recording.replay(&mut Program::new(launch.clone()), !is_debugged);
    let is_worth_it = match outcome.verdict() {
        Verdict::Ok | Verdict::Diverged | Verdict::Misconfigured => false,
        // Each attempt would have to wait as long again.
        Verdict::Stalled => !outcome.inexact,
        _ => true,
    };
    launch.shows_output = false;
    match Search::new(0..1).shrink.filter(|_| is_worth_it && !is_debugged && !args.no_shrink) {
        Some(budget) => Recording::shrink(&mut Program::new(launch), outcome, budget),
        None => outcome,
    }
}
