//! The `keel` command. Under the names `mpiexec`, `mpirun`, `mpicc`, `mpicxx` and `mpifort` the
//! same binary is the launcher or a compiler wrapper.
//!
//! It may use every other crate of Keel. Each subcommand is one module; read `launch/mod.rs` first.

mod compiler;
mod info;
mod installation;
mod manuals;
mod status;

use std::env;
use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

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
    /// Shows what each rank of a live job waits for.
    Status(status::Args),
    /// Prints the version, the build and the settings in force.
    Info(info::Args),
    /// Writes the man pages and shell completions.
    #[command(hide = true)]
    Manuals(manuals::Args),
}

fn main() -> ExitCode {
    dispatch(env::args_os().collect()).unwrap_or_else(|error| {
        eprintln!("keel: {error:#}");
        ExitCode::FAILURE
    })
}

fn dispatch(words: Vec<OsString>) -> anyhow::Result<ExitCode> {
    // The stem, so that `mpicc.keel`, the name beside another MPI, is `mpicc` too.
    let name = words.first().and_then(|word| Path::new(word).file_stem()?.to_str());
    if let Some(language) = name.and_then(Language::of_wrapper) {
        return compiler::run(language, &words[1..]);
    }
    match Keel::parse_from(words).command {
        Command::Status(args) => status::run(args),
        Command::Info(args) => info::run(args),
        Command::Manuals(args) => manuals::run(args),
    }
}
