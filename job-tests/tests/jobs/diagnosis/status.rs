//! `keel status` on a live job, and `MPIEXEC_TIMEOUT`.

use std::fs;

use job_tests::{Outcome, Run, Running, eventually, keel, mpiexec, scratch};
use nix::sys::signal::{Signal, kill};

use super::{build, patience};

/// What both must say of the case `held_by_input` over TCP.
const STATUS: [&str; 6] = [
    "ranks 1 and 2 on",
    "MPI_Recv(source=0, tag=0, MPI_COMM_WORLD)  patience.c:",
    "pending      receive(source=1, tag=4, MPI_COMM_WORLD)",
    "unmatched    from rank 1: tag 0, 4 bytes",
    " credits\n",
    "sent to rank 0: tag 0, 4 bytes",
];

/// A job that waits for input, and its name. Its program has a path of its own to be known by.
fn held_job() -> (Running, String) {
    let folder = scratch();
    let program = folder.path().join("patience");
    fs::hard_link(build("job-tests/programs/patience.c"), &program).unwrap();
    let mut command = mpiexec();
    let job = command
        .args(["-n", "3", "--fabric", "tcp"])
        .arg(&program)
        .args(["held_by_input", "0"])
        .start();
    job.wait_for("ready");
    let list = keel().args(["status", "--list"]).run().succeeds();
    let line = list.stdout.lines().find(|line| line.ends_with(program.to_str().unwrap()));
    let name = line.unwrap_or_else(|| panic!("{list}")).split(' ').next().unwrap().to_owned();
    // A wait is known, with its line, once it has lasted a moment, and the program is read then.
    assert!(eventually(|| STATUS.iter().all(|text| status(&name, &[]).stdout.contains(text))));
    (job, name)
}

fn status(job: &str, flags: &[&str]) -> Outcome {
    keel().args(["status", job]).args(flags).run()
}

#[test]
fn status_shows_a_live_job_without_disturbing_it() {
    let (mut job, name) = held_job();
    let one = status(&name, &["--rank", "2"]).succeeds();
    assert!(one.stdout.starts_with("rank 2 on ") && !one.stdout.contains("rank 1 on"), "{one}");
    one.stdout_has(&format!("process {}\n", job.rank(2))).stdout_has("MPI_Recv(source=0");
    status(&name, &["--rank", "3"]).fails().stderr_has("has no rank 3");
    status("no such job", &[]).fails().stderr_has("you have no job named \"no such job\"");
    assert_eq!(job.stderr(), "");

    let stopped = job.rank(0);
    kill(stopped, Signal::SIGSTOP).unwrap();
    let without = status(&name, &[]);
    kill(stopped, Signal::SIGCONT).unwrap();
    without.succeeds().stdout_has("rank 0: no answer").stdout_has(STATUS[1]);

    job.feed(b"\n");
    job.finish().succeeds().stdout_has("ok");
}

#[test]
fn mpiexec_timeout_prints_the_same_before_it_ends_the_job() {
    // On a loaded machine the time may be up before the ranks have started.
    let mut outcomes = ["2", "8", "32"].into_iter().map(|seconds| {
        let mut command = patience(3, "held_by_input", 0);
        let job = command.env("KEEL_FABRIC", "tcp").env("MPIEXEC_TIMEOUT", seconds).start();
        job.wait_for("keel: stalled: the job is still running after MPIEXEC_TIMEOUT");
        job.finish().fails()
    });
    assert!(outcomes.any(|outcome| STATUS.iter().all(|text| outcome.stderr.contains(text))));
}
