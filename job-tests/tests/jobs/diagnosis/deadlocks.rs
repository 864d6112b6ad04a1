//! Wrong programs on real fabrics, with no flag. The jobs of a test run at once, as they only wait.

use std::fs;
use std::process::Command;

use job_tests::{
    Outcome, Run, Running, compile, compile_with, fake_ssh, have, mpiexec, scratch, tool,
};
use serde_json::Value;

use super::{build, case, line_of, patience};

const TAGS: &str = "examples/deadlock_tags.c";

fn wrong(ranks: u32, name: &str) -> Command {
    let mut command = mpiexec();
    command.args(["-n", &ranks.to_string()]).args(case(name, "wrong"));
    command
}

/// Each job must end with one report, which holds all of its texts.
fn expect(jobs: &[(u32, &str, &[&str])]) {
    let running: Vec<_> = jobs.iter().map(|job| wrong(job.0, job.1).start()).collect();
    for (running, (_, _, texts)) in running.into_iter().zip(jobs) {
        texts.iter().fold(one_report(running), |outcome, text| outcome.stderr_has(text));
    }
}

#[track_caller]
fn one_report(job: Running) -> Outcome {
    let outcome = job.finish().fails();
    assert_eq!(outcome.stderr.matches("keel: ").count(), 1, "{outcome}");
    assert!(outcome.stderr.lines().count() <= 24, "{outcome}");
    outcome
}

#[test]
fn a_wrong_tag_is_reported_with_calls_lines_and_its_near_miss() {
    let start = |flags: &str| {
        let mut command = mpiexec();
        command
            .arg("-launcher-exec")
            .arg(fake_ssh())
            .args(flags.split(' '))
            .arg(build(TAGS))
            .start()
    };
    let jobs = ["-n 2 --fabric shm", "-n 2 --fabric tcp", "-n 2 -hosts a,b"].map(start);
    for job in jobs {
        let call = |source, tag| {
            let line = line_of(TAGS, &format!("MPI_Recv(&value, 1, MPI_INT, {source}, {tag}"));
            format!("MPI_Recv(source={source}, tag={tag}, MPI_COMM_WORLD)  {line}\n")
        };
        one_report(job)
            .stderr_has("keel: deadlock: ranks 0 and 1 wait for each other")
            .stderr_has(&call(1, 8))
            .stderr_has(&call(0, 9))
            .stderr_has("rank 1 sent tag 7; rank 0 waits for tag 8");
    }
}

#[test]
fn without_debug_information_a_report_names_the_function() {
    let program = compile_with(tool("mpicc"), TAGS, &["-g0"]);
    one_report(mpiexec().args(["-n", "2"]).arg(program).start())
        .stderr_has("MPI_Recv(source=1, tag=8, MPI_COMM_WORLD)  in main")
        .stderr_has("Compile with -g");
}

#[test]
fn a_fortran_program_gets_its_line() {
    if have(&["gfortran"]) {
        let source = "job-tests/programs/wrong/receives.f90";
        one_report(mpiexec().args(["-n", "2"]).arg(compile(source)).start())
            .stderr_has(&format!("MPI_COMM_WORLD)  {}\n", line_of(source, "MPI_Recv")));
    }
}

#[test]
fn the_json_report_keeps_every_field_of_version_1() {
    let folder = scratch();
    let path = folder.path().join("report.json");
    let mut command = mpiexec();
    let outcome =
        one_report(command.args(["-n", "2", "--report"]).arg(&path).arg(build(TAGS)).start());
    let report: Value = serde_json::from_slice(&fs::read(path).unwrap()).unwrap();
    let kept: Value = serde_json::from_str(include_str!("report-1.json")).unwrap();
    for (field, value) in kept.as_object().unwrap() {
        assert_eq!(
            std::mem::discriminant(&report[field]),
            std::mem::discriminant(value),
            "{field}"
        );
    }
    assert_eq!((&report["version"], &report["verdict"]), (&kept["version"], &kept["verdict"]));
    let evidence = report["evidence"].as_array().unwrap();
    assert_eq!(evidence.len(), 4, "{report}");
    evidence.iter().fold(outcome, |outcome, line| outcome.stderr_has(line.as_str().unwrap()));
}

#[test]
fn near_misses_and_limits_are_named() {
    expect(&[
        (
            3,
            "waits/wrong_source",
            &["rank 1 sent tag 0; rank 0 waits for rank 2", "waits.c:7, from waits.c:"],
        ),
        (3, "waits/wrong_destination", &["rank 1 sent tag 0 to rank 2; rank 0 waits for it"]),
        (2, "waits/wrong_communicator", &["rank 0 sent tag 0 on another communicator"]),
        (
            3,
            "waits/one_receive_too_many",
            &["source=MPI_ANY_SOURCE", "but all are in MPI_Finalize"],
        ),
        (1, "waits/synchronous_send_to_self", &["rank 0 waits for itself", "MPI_Ssend(dest=0"]),
        (2, "waits/probe_for_a_message_already_taken", &["MPI_Probe(source=1, tag=0"]),
        (2, "waits/ring_of_large_sends", &["262144 bytes", "KEEL_EAGER_LIMIT"]),
    ]);
}

#[test]
fn a_communicator_is_named_as_text_with_its_ranks_in_the_world() {
    let call = r"MPI_Recv(source=1 [world 3], tag=0, </script><img src=x>\u{1b}[2J)";
    expect(&[(
        4,
        "waits/cycle_in_half_of_the_world",
        &["ranks 2 and 3 wait for each other", call],
    )]);
}

#[test]
fn like_ranks_share_a_line() {
    let outcome = one_report(wrong(48, "waits/wait_before_the_send").start())
        .stderr_has("ranks 0-47 wait for each other in a cycle")
        .stderr_has("MPI_Waitall for receive(source=rank+1, tag=0, MPI_COMM_WORLD)");
    assert_eq!(outcome.stderr.lines().count(), 4, "{outcome}");
}

#[test]
fn ranks_that_disagree_on_a_collective_get_mismatch() {
    expect(&[
        (
            3,
            "collectives/collectives_in_another_order",
            &["mismatch: ", "which collective comes next"],
        ),
        (
            2,
            "collectives/each_thinks_the_other_is_the_root",
            &["mismatch: ", "the root of MPI_Bcast"],
        ),
        (2, "collectives/each_thinks_it_is_the_root", &["mismatch: ", "the root of MPI_Bcast"]),
        (6, "collectives/different_operations", &["mismatch: ", "ranks 0, 2-5 on", "MPI_MAX"]),
        (
            2,
            "collectives/different_counts",
            &["the size of MPI_Bcast", "16 bytes", "32 bytes", "now at cases.h:"],
        ),
        (
            3,
            "collectives/gatherv_of_a_long_piece",
            &["mismatch: ", "the size of MPI_Gatherv", "12 bytes to rank 0, which expects 8"],
        ),
    ]);
}

#[test]
fn deadlocks_in_collectives_and_windows_are_reported() {
    expect(&[
        (
            6,
            "collectives/one_rank_skips_the_barrier",
            &["mismatch: rank 1 is in MPI_Finalize and has not called MPI_Barrier"],
        ),
        (6, "collectives/receive_before_the_barrier", &["ranks 0 and 1 wait for each other"]),
        (2, "windows/receive_before_the_fence", &["Rank 0 has not reached this MPI_Win_fence"]),
        (2, "windows/both_start_before_they_post", &["deadlock: ", "MPI_Win_post by rank 1"]),
        (
            2,
            "windows/both_wait_before_they_complete",
            &["deadlock: ", "MPI_Win_complete by rank 1"],
        ),
        (
            3,
            "windows/lock_held_across_a_receive",
            &["ranks 0 and 1 wait", "the lock of rank 2", "rank 0 holds the lock"],
        ),
    ]);
}

#[test]
fn a_cycle_is_found_while_other_ranks_work_and_write_to_it() {
    let outcome = one_report(patience(4, "cycle_among_workers", 100).start())
        .stderr_has("keel: deadlock: ranks 2 and 3 wait for each other")
        .stderr_has("ranks 0 and 1 can still go on");
    assert_eq!(outcome.stdout, "", "the workers had finished");
}

#[test]
fn mistakes_in_collectives_are_found_while_ranks_work() {
    let jobs = [
        (3, "barrier_among_workers", "Rank 2 has not reached this MPI_Barrier"),
        (2, "own_roots_then_work", "keel: mismatch: ranks 0 and 1 disagree on"),
    ];
    for (job, text) in jobs.map(|(ranks, case, text)| (patience(ranks, case, 100).start(), text)) {
        assert_eq!(one_report(job).stderr_has(text).stdout, "", "the work was done first");
    }
}

#[test]
fn a_block_that_is_empty_at_one_end_is_a_mismatch() {
    let texts = ["mismatch: ranks 0 and 1 disagree on the size of MPI_Gatherv"];
    expect(&[(3, "collectives/gatherv_of_an_empty_piece", &texts)]);
}

#[test]
fn a_rank_whose_threads_all_wait_is_deadlocked() {
    one_report(patience(2, "all_threads_wait", 0).start())
        .stderr_has("keel: deadlock: ")
        .stderr_has("MPI_Recv(source=1, tag=0")
        .stderr_has("MPI_Recv(source=1, tag=1");
}
