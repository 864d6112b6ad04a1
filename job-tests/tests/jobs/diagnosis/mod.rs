//! Why a job hangs: reports on real fabrics, `keel status`, the simulator's checks and its picture.

mod deadlocks;
mod idle_threads;
mod languages;
mod patience;
mod picture;
mod races;
mod rules;
mod status;
mod wrong_programs;

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use job_tests::{compile_with, mpiexec, repository, tool};

/// Unoptimised, since a compiler may merge like calls, and their source lines with them.
fn build(source: &str) -> PathBuf {
    compile_with(tool("mpicc"), source, &["-O0"])
}

/// The program and arguments of `FILE/CASE` in `programs/wrong`.
fn case(name: &str, twin: &str) -> [PathBuf; 3] {
    let (file, case) = name.split_once('/').unwrap();
    [build(&format!("job-tests/programs/wrong/{file}.c")), case.into(), twin.into()]
}

/// A real job of `programs/patience.c`.
fn patience(ranks: u32, case: &str, seconds: u32) -> Command {
    let mut command = mpiexec();
    command.args(["-n", &ranks.to_string()]).arg(build("job-tests/programs/patience.c"));
    command.args([case, &seconds.to_string()]);
    command
}

/// As a report names the first line of `source` that holds `code`.
pub fn line_of(source: &str, code: &str) -> String {
    let text = fs::read_to_string(repository().join(source)).unwrap();
    let line = text.lines().position(|line| line.contains(code)).unwrap() + 1;
    format!("{}:{line}", source.rsplit('/').next().unwrap())
}
