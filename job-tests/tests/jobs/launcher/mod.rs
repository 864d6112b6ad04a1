//! `mpiexec`. Where MPI plays no part, the ranks are shell commands.

mod command_lines;
mod dialects;
mod hosts;
mod processes;
mod streams;
mod traffic;

use std::path::PathBuf;
use std::process::Command;

use job_tests::{compile, fake_ssh, mpiexec};

/// `mpiexec` with `flags`, which are split at spaces. Any host that they name is a test host.
pub fn launch(flags: &str) -> Command {
    let mut command = mpiexec();
    command.arg("-launcher-exec").arg(fake_ssh()).args(flags.split_whitespace());
    command.envs([("KEEL_CONTROL_INTERFACE", "lo"), ("KEEL_TCP_INTERFACE", "lo")]);
    command
}

fn script(flags: &str, script: &str) -> Command {
    let mut command = launch(flags);
    command.args(["sh", "-c", script]);
    command
}

pub fn fate_program() -> PathBuf {
    compile("job-tests/programs/fate.c")
}

/// A job whose last rank does `what`; see `programs/fate.c`.
pub fn fate(flags: &str, what: &str) -> Command {
    let mut command = launch(flags);
    command.arg(fate_program()).arg(what);
    command
}
