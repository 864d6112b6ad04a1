//! Programs with threads, files, scripts and bad ends.

use std::fs;
use std::process::Command;

use job_tests::{Run, compile, scratch};

use super::{reported, sim};

fn case(flags: &str, name: &str) -> Command {
    let mut command = sim(&format!("-n 2 {flags}"), &compile("job-tests/programs/simulated.c"));
    command.arg(name);
    command
}

#[test]
fn a_rank_that_fails_is_named_with_its_status() {
    let cases = [
        ("early-exit", 3, "exited with status 3 before MPI_Init"),
        ("crash", 139, "was killed by signal 11 (SIGSEGV)"),
        ("abort", 42, "code 42"),
        ("no-finalize", 1, "exited with status 0 without calling MPI_Finalize"),
        ("late-failure", 4, "exited with status 4 after MPI_Finalize"),
    ];
    for (name, status, words) in cases {
        let outcome = case("--seeds 3", name).run().exits_with(status);
        outcome.stderr_has("keel: rank-failed: rank ").stderr_has(words);
    }
}

#[test]
fn a_rank_that_never_comes_back_does_not_hang_the_simulator() {
    for name in ["stop", "pause"] {
        let mut command = case("--seed 0 --no-shrink --patience 1s", name);
        command.run().fails().stderr_has("keel: stalled: ");
    }
}

#[test]
fn a_rank_that_waits_outside_mpi_lets_the_others_run() {
    let (outcome, report) = reported(case("--seed 0", "wait-for-file").arg("flag"));
    outcome.succeeds();
    assert_eq!(report["inexact"], !super::exact::is_possible());
}

#[test]
fn every_schedule_reads_its_input_from_the_start() {
    let folder = scratch();
    fs::write(folder.path().join("in"), "17\n").unwrap();
    case("--seeds 5 --input in", "input").current_dir(folder.path()).run().succeeds();
    case("--seeds 5", "open-file").arg("in").current_dir(folder.path()).run().succeeds();
}

#[test]
fn a_script_around_the_program_has_the_last_word() {
    let program = compile("job-tests/programs/simulated.c");
    let script = |text| sim("-n 2 --seeds 3", "sh".as_ref()).args(["-c", text]).arg(&program).run();
    script("\"$0\" none; exit 0").succeeds();
    script("\"$0\" none; exit 6").exits_with(6);
}

#[test]
fn threads_that_block_in_mpi_take_turns_and_deadlock_only_together() {
    case("--seeds 10", "threads").arg("0").run().succeeds();
    let mut wrong = case("--seed 0 --no-shrink", "threads");
    wrong.arg("1").run().fails().stderr_has("keel: deadlock: ");
}

#[test]
fn threads_that_share_a_lock_and_poll_raise_no_alarm() {
    sim("-n 2 --seeds 2", &compile("examples/threads_large.c")).arg("1").run().succeeds();
}

#[test]
fn a_slow_rank_raises_no_alarm() {
    let program = compile("examples/slow_but_right.c");
    sim("-n 3 --seed 0", &program).arg("3").run().succeeds().stdout_has("ok");
}

#[test]
fn a_job_of_256_processes_runs() {
    let program = compile("examples/slow_but_right.c");
    sim("-n 256 --seed 0", &program).arg("0").run().succeeds().stdout_has("ok");
}

#[test]
fn ranks_that_communicate_for_ever_do_not_hang_the_simulator() {
    let outcome = case("--seed 0 --time-limit 500ms", "livelock").run().fails();
    outcome.stderr_has("keel: stalled: ").stderr_has("--time-limit");
}

#[test]
fn a_rank_that_sleeps_between_hopeless_polls_is_told_of_before_patience_ends() {
    let outcome = case("--seed 0 --no-shrink --patience 5s", "poll-and-sleep").run().fails();
    let outcome = outcome.stderr_has("keel: warning: no rank has got further in 3s");
    let outcome = outcome.stderr_has("lower --polls").stderr_has("can never succeed");
    outcome.stderr_has("To replay it: keel sim -n 2 --seed 0 --patience 5s --no-shrink");
}

#[test]
fn an_outage_costs_a_polling_rank_few_polls() {
    case("--seeds 100 --fabric verbs --faults outage", "count-polls").run().succeeds();
}

#[test]
fn forking_in_mpi_init_changes_no_verdict() {
    case("--seeds 3", "pipe").run().succeeds().stderr_has("--no-fork");
    case("--seeds 3", "late-failure").arg("ignoring SIGCHLD").run().exits_with(4);
}

#[test]
fn a_thread_that_is_slow_to_wake_keeps_its_turn() {
    case("--seeds 8 --faults none", "window-threads").run().succeeds();
}
