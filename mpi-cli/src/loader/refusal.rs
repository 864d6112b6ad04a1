//! What cannot run on Keel: a program for an ABI that Keel lacks, and a process with two MPIs.
//!
//! Only what is sure to be run is judged before it starts. `mpi_runtime::open_mpi` and the auditor
//! catch the rest as it runs.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use mpi_core::report::{Report, Verdict};
use mpi_runtime::side_channel::{self, Note};

use super::is_keels;
use super::needs::Needs;
use crate::installation::Installation;

/// How the names of other ABIs' libraries start.
const LIBRARIES: &[&str] =
    &["libmpi.so.", "libmpi_abi.so", "libmpi_ibm", "libmpi_mpifh", "libmpi_usempi", "libpcmpi.so"];

pub fn check(installation: &Installation, needs: &Needs) -> Result<(), Report> {
    let mut libraries = needs.libraries.iter();
    if !needs.starts_mpi || libraries.clone().any(|name| is_keels(installation, name)) {
        return Ok(());
    }
    let Some(library) = libraries.find(|name| LIBRARIES.iter().any(|it| name.starts_with(it)))
    else {
        return Ok(());
    };
    let summary =
        format!("{} was built for another MPI, and cannot run on Keel", needs.program.display());
    Err(Report::new(Verdict::Misconfigured, summary)
        .evidence(format!("it needs {library}, whose ABI Keel does not have"))
        .advice("Build it again with Keel's mpicc."))
}

/// The libraries, in the order in which they were loaded.
#[derive(clap::Args)]
pub struct TwoMpis {
    first: PathBuf,
    second: PathBuf,
}

impl TwoMpis {
    pub fn report(self) -> ExitCode {
        let abis = [&self.first, &self.second].map(|it| abi(it));
        let [first, second] =
            [(&self.first, abis[0]), (&self.second, abis[1])].map(|it| match it {
                (_, Some((name, _))) => format!("Keel with {name} ABI"),
                (path, None) => format!("{}, for which Keel cannot stand in", path.display()),
            });
        let mut report = Report::new(Verdict::Misconfigured, "a process needs two MPI libraries")
            .evidence(format!("it had loaded {first}"))
            .evidence(format!("then it asked for {second}"))
            .advice("Build all of its libraries and modules for one MPI.");
        if let [Some(_), Some((_, name))] = abis {
            let advice = format!("If PyPI's mpi4py came first, set MPI4PY_MPIABI={name}.");
            report = report.advice(advice);
        }
        if !side_channel::send(&Note::Failure { report: report.clone(), status: 1 }) {
            eprintln!("{report}");
        }
        ExitCode::FAILURE
    }
}

/// Whose ABI one of Keel's libraries has, and mpi4py's name for it.
fn abi(library: &Path) -> Option<(&'static str, &'static str)> {
    let is_keels = library.with_file_name(super::AUDITOR).exists();
    Some(match library.file_name()?.to_str().filter(|_| is_keels)? {
        "libmpi_abi.so.1" => ("the standard", "mpiabi"),
        name if name.ends_with(".so.40") => ("Open MPI's", "openmpi"),
        _ => ("MPICH's", "mpich"),
    })
}
