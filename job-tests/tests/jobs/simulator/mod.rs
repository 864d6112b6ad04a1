//! `keel sim` and `keel replay` on unmodified programs.

mod exact;
mod foreign;
mod hunting;
mod interface;
mod programs;

use std::fs;
use std::path::Path;
use std::process::Command;

use job_tests::{Outcome, Run, keel, scratch};
use serde_json::Value;

/// `keel sim` with flags that hold no space.
fn sim(flags: &str, program: &Path) -> Command {
    let mut command = keel();
    command.arg("sim").args(flags.split_whitespace()).arg(program);
    command
}

/// Runs `keel SUBCOMMAND ...` with `--report`, and reads that.
fn reported(command: &Command) -> (Outcome, Value) {
    let (folder, mut words) = (scratch(), command.get_args());
    let path = folder.path().join("report.json");
    let mut keel = keel();
    keel.args(words.next()).arg("--report").arg(&path).args(words);
    keel.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    let outcome = keel.current_dir(command.get_current_dir().unwrap_or(folder.path())).run();
    let report = fs::read(path).unwrap_or_else(|_| panic!("there is no report\n{outcome}"));
    (outcome, serde_json::from_slice(&report).expect("the report is JSON"))
}
