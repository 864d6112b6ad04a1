//! What the tests in `tests/jobs` share: an installed Keel, compiled programs, and commands that
//! run under a time limit and leave nothing behind.
//!
//! It uses Keel only as a user does, through the installed commands. Read `running.rs` first.
//!
//! ```no_run
//! use job_tests::{Run, compile, mpiexec};
//!
//! let program = compile("examples/checked_traffic.c");
//! mpiexec().args(["-n", "2"]).arg(program).run().succeeds().stdout_has("ok");
//! ```

mod cluster;
mod outcome;
mod programs;
mod running;
mod stage;

use std::env;
use std::io::{self, Write};
use std::path::PathBuf;

pub use cluster::{Cluster, unshare};
pub use outcome::Outcome;
pub use programs::{compile, compile_for_mpich, compile_with};
pub use running::{Run, Running, eventually};
pub use stage::{keel, mpiexec, prefix, repository, scratch, shell, target, tool};

/// Says that the calling test did not run, past the harness's capture of output.
pub fn skip(reason: &str) {
    let thread = std::thread::current();
    let line = format!("skipped: {}: {reason}\n", thread.name().unwrap_or("a test"));
    io::stderr().write_all(line.as_bytes()).expect("standard error is open");
}

/// Whether all of `commands` are installed. If not, the calling test is said to be skipped.
pub fn have(commands: &[&str]) -> bool {
    let path = env::var_os("PATH").unwrap_or_default();
    let folders: Vec<_> = env::split_paths(&path).chain(["/usr/sbin".into()]).collect();
    let missing = commands.iter().find(|name| !folders.iter().any(|at| at.join(name).is_file()));
    missing.inspect(|name| skip(&format!("{name} is not installed"))).is_none()
}

/// A stand-in for ssh, for `-launcher-exec`, whose hosts are all this machine.
pub fn fake_ssh() -> PathBuf {
    repository().join("job-tests/tools/fake-ssh")
}
