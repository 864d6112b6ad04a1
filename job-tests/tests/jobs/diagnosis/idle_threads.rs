//! Threads outside MPI stand in the way of a proof only if something could wake them.

use job_tests::{Run, Running, mpiexec};
use nix::sys::signal::{Signal, kill};

use super::build;

fn start(how: &str) -> Running {
    mpiexec().args(["-n", "2"]).arg(build("job-tests/programs/foreign/idle.c")).arg(how).start()
}

#[test]
fn threads_that_nothing_can_wake_do_not_hide_a_deadlock() {
    for job in ["never", "join"].map(start) {
        job.finish().fails().stderr_has("keel: deadlock: ranks 0 and 1 wait for each other");
    }
}

#[test]
fn a_job_whose_thread_will_wake_is_left_in_peace() {
    for job in ["timeout", "alarm", "handler", "thread", "process"].map(start) {
        job.finish().succeeds().stdout_has("ok").stderr_lacks("keel:");
    }
}

#[test]
fn a_job_that_only_a_signal_can_save_is_told_so_and_left_alive() {
    let job = start("signal");
    job.wait_for("keel: stalled: ranks 0 and 1 wait for ever, unless a handler of SIGUSR1 wakes");
    job.wait_for("cycle: rank 0 -> rank 1 -> rank 0");
    [0, 1].into_iter().for_each(|rank| kill(job.rank(rank), Signal::SIGUSR1).unwrap());
    job.finish().succeeds().stdout_has("ok");
}
