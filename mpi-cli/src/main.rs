//! The `keel` command. Under the names `mpiexec`, `mpirun`, `mpicc`, `mpicxx` and `mpifort` the
//! same binary is the launcher or a compiler wrapper.
//!
//! It may use every other crate of Keel. Each subcommand is one module; read `launch/mod.rs` first.

mod accept;
mod backtrace;
mod compiler;
mod debug_info;
mod doctor;
mod info;
mod installation;
mod launch;
mod loader;
mod manuals;
mod replay;
mod report_file;
mod rerun;
mod run;
mod simulate;
mod status;

use std::env;
use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use mpi_core::report::{Report, Verdict};
use nix::sys::signal::{SigHandler, SigSet, Signal, signal};

use compiler::Language;

/// Keel: an MPI library that never hangs in silence.
#[derive(Parser)]
#[command(name = "keel", version)]
struct Keel {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Run(Box<run::Args>),
    Sim(Box<simulate::Args>),
    Replay(Box<replay::Args>),
    /// Shows what each rank of a live job waits for.
    Status(status::Args),
    /// Checks hosts and the paths between them, and says how to mend what it finds.
    Doctor(Box<doctor::Args>),
    /// Runs jobs with faults on real hosts, as a test of their cards and network.
    Accept(accept::Args),
    /// Prints the version, the build and the settings in force.
    Info(info::Args),
    /// Starts and serves one host's ranks for `keel run`.
    #[command(hide = true)]
    Agent(launch::agent::Args),
    /// Launches a job for a parent that has no `keel run`.
    #[command(hide = true)]
    Spawn,
    /// Says where the rank that runs it has crashed.
    #[command(hide = true)]
    Backtrace(backtrace::Args),
    /// Is one rank of a job of `keel accept`.
    #[command(hide = true)]
    Scenario {
        name: String,
    },
    /// Takes the place of a process that has loaded two MPI libraries, and reports it.
    #[command(hide = true)]
    TwoMpis(loader::TwoMpis),
    /// Writes the man pages and shell completions.
    #[command(hide = true)]
    Manuals(manuals::Args),
}

fn main() -> ExitCode {
    // Whoever started this may block signals or ignore its children, and launchers need both.
    let _ = SigSet::empty().thread_set_mask();
    // SAFETY: it installs no handler.
    let _ = unsafe { signal(Signal::SIGCHLD, SigHandler::SigDfl) };
    dispatch(env::args_os().collect()).unwrap_or_else(|error| {
        match error.downcast::<Report>() {
            Ok(report) => eprintln!("{report}"),
            Err(error) => eprintln!("keel: {error:#}"),
        }
        ExitCode::FAILURE
    })
}

/// An error that is no report already lies in how the job was set up.
fn report_of(error: anyhow::Error) -> Report {
    error
        .downcast()
        .unwrap_or_else(|error| Report::new(Verdict::Misconfigured, format!("{error:#}")))
}

fn dispatch(words: Vec<OsString>) -> anyhow::Result<ExitCode> {
    // The stem, so that `mpicc.keel`, the name beside another MPI, is `mpicc` too.
    let name = words.first().and_then(|word| Path::new(word).file_stem()?.to_str());
    if let Some((name, language)) = name.zip(name.and_then(Language::of_wrapper)) {
        return compiler::run(name, language, &words[1..]);
    }
    if name.is_some_and(|name| run::NAMES.contains(&name)) {
        return run::run(run::Args::parse_from(respelt(&run::Args::command(), words, 1)?));
    }
    let keel = Keel::command();
    let words = match words.get(1).and_then(|name| keel.find_subcommand(name)) {
        Some(command) if command.get_arguments().any(|flag| flag.get_id() == "ranks") => {
            respelt(command, words, 2)?
        }
        _ => words,
    };
    match Keel::parse_from(words).command {
        Command::Run(args) => run::run(*args),
        Command::Sim(args) => simulate::run(*args),
        Command::Replay(args) => replay::run(*args),
        Command::Agent(args) => launch::agent::run(args),
        Command::Spawn => launch::universe::run_alone(),
        Command::Backtrace(args) => backtrace::run(args),
        Command::Status(args) => status::run(args),
        Command::Doctor(args) => doctor::run(*args),
        Command::Accept(args) => accept::run(args),
        Command::Scenario { name } => accept::play(&name),
        Command::TwoMpis(args) => Ok(args.report()),
        Command::Info(args) => info::run(args),
        Command::Manuals(args) => manuals::run(args),
    }
}

/// Launch flags may have one dash. The first `kept` words name the command.
fn respelt(
    command: &clap::Command,
    mut words: Vec<OsString>,
    kept: usize,
) -> anyhow::Result<Vec<OsString>> {
    let flags = words.split_off(kept);
    Ok([words, launch::respell(command, flags, |name| env::var_os(name))?].concat())
}
