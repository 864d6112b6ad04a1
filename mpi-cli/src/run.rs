//! `keel run`, also known as `mpiexec` and `mpirun`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use mpi_sim::files;

use crate::launch::{self, Ending, Flags, Job, Section};
use crate::report_file;

pub const NAMES: [&str; 2] = ["mpiexec", "mpirun"];

/// Runs an MPI job. Binaries built for MPICH get Keel's library.
#[derive(Parser)]
#[command(name = "mpiexec", version = concat!("(Keel) ", env!("CARGO_PKG_VERSION")), args_override_self = true)]
pub struct Args {
    /// What carries messages [default: auto, or KEEL_FABRIC]
    #[arg(long, value_parser = ["auto", "shm", "tcp", "verbs"])]
    fabric: Option<String>,

    /// Also writes the verdict to this file, as JSON
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,

    /// Logs what MPI left open, and the faults that occurred, for `keel replay`
    #[arg(long, value_name = "FILE")]
    record: Option<PathBuf>,

    /// The program and its arguments. After a `:` come another program's flags and words.
    /// -configfile FILE or --app FILE gives one program on each line
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    words: Vec<OsString>,

    #[command(flatten)]
    launch: Flags,
}

/// What follows a `:`, once the flags for the whole job have been moved to the front.
#[derive(Parser)]
#[command(name = "mpiexec ... :", no_binary_name = true, args_override_self = true)]
struct Next {
    #[command(flatten)]
    section: Section,

    /// Open MPI repeats this flag for each program.
    #[arg(short = 'x', value_name = "NAME[=VALUE]")]
    export: Vec<OsString>,

    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    if let Some(path) = &args.report {
        files::check(path).map_err(|error| files::failure("the report", path, &error))?;
    }
    let ending = job(&args).and_then(Job::run).unwrap_or_else(|error| {
        let report = crate::report_of(error);
        eprintln!("{report}");
        Ending { report, status: 1, notices: Vec::new(), marks: Vec::new() }
    });
    Ok(report_file::write_last(args.report.as_deref(), &ending, ending.status).into())
}

fn job(args: &Args) -> anyhow::Result<Job> {
    let mut sections = args.words.split(|word| word == ":").map(<[_]>::to_vec);
    let mut job = Job::new(&args.launch, sections.next().unwrap_or_default())?;
    for words in sections {
        let Next { mut section, export, command } = Next::parse_from(words);
        section.env.extend(launch::exported(&export).into_iter().flat_map(<[_; 2]>::from));
        job.add(&section, command)?;
    }
    if let Some(fabric) = &args.fabric {
        job.set_variable("KEEL_FABRIC", fabric);
    }
    job.record.clone_from(&args.record);
    Ok(job)
}
