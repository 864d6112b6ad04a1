//! `mpiexec --record`, and its replay. `lab/recording.rs` has an outage on verbs.

use job_tests::{Outcome, Run, compile, eventually, fake_ssh, keel, mpiexec, scratch};
use nix::sys::signal::{Signal, kill};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

pub const DEADLOCK: &str = "keel: deadlock: rank 0 waits for rank 2, which is in MPI_Finalize";

fn program() -> PathBuf {
    compile("job-tests/programs/recorded.c")
}

fn record(file: &Path, flags: &str, arguments: &str) -> Command {
    let mut command = mpiexec();
    if flags.contains("-hosts") {
        command.arg("-launcher-exec").arg(fake_ssh());
    }
    command.arg("--record").arg(file).args(flags.split(' '));
    command.arg(program()).args(arguments.split(' '));
    command
}

fn replay(file: &Path, flags: &str) -> Outcome {
    keel().arg("replay").arg(file).args(flags.split_whitespace()).run()
}

#[track_caller]
fn hash(outcome: &Outcome) -> &str {
    outcome.stdout.lines().find(|line| line.starts_with("hash ")).expect(&outcome.stderr)
}

/// Replays a recorded deadlock of `recorded race`, in full and shrunk.
pub fn repeats_the_race(file: &Path, fault: &str) {
    let whole = replay(file, "--no-shrink").fails().stderr_has(DEADLOCK);
    let whole = whole.stdout_has("rank 2 was first").stderr_has(&format!("\n  fault: {fault}"));
    println!("{}", whole.stderr);
    let [report, page, saved] = ["report", "html", "json"].map(|it| file.with_extension(it));
    let mut command = keel();
    command.arg("replay").arg(file).arg("--no-shrink").arg("--report").arg(&report).run().fails();
    let json: serde_json::Value = serde_json::from_slice(&fs::read(report).unwrap()).unwrap();
    assert!(json["faults"][fault].as_u64() >= Some(1), "{json}");

    let mut command = keel();
    command.arg("replay").arg(file).arg("--html").arg(&page).arg("--save").arg(&saved);
    let shrunk = command.run().fails().stderr_has(DEADLOCK).stderr_has("0 faults and 1 forced");
    shrunk.stderr_has("receive 0 takes source 2").stderr_has(&format!("recorded fault: {fault}"));
    assert!(fs::read_to_string(page).unwrap().contains("MPI_Finalize"));
    replay(&saved, "").fails().stderr_has(DEADLOCK);
}

#[test]
fn a_race_that_was_lost_as_a_connection_broke_replays_to_the_same_deadlock() {
    let folder = scratch();
    let (file, end) = (folder.path().join("race"), folder.path().join("end"));
    let running =
        record(&file, "-n 3 --fabric tcp", "race").env("RESET", "1").env("END", &end).start();
    running.wait_for("rank 2 was first");
    running.wait_for("with nothing lost");
    fs::write(end, "").unwrap();
    running.finish().fails().stderr_has(DEADLOCK);
    repeats_the_race(&file, "connection-reset");
    let debugged = replay(&file, "--gdb 0 --debugger env").stdout_has("rank 2 was first");
    debugged.fails().stderr_has(DEADLOCK);
}

#[test]
fn every_answer_comes_again_in_the_simulator_and_on_another_fabric() {
    let folder = scratch();
    let file = folder.path().join("answers");
    for flags in ["-n 3", "-n 4 -hosts a,b"] {
        let real = record(&file, flags, "answers 3 finish").run().succeeds();
        assert_eq!(hash(&replay(&file, "").succeeds().stderr_lacks("warning")), hash(&real));
    }
    assert_eq!(hash(&replay(&file, "--fabric shm").succeeds()), hash(&replay(&file, "")));
}

#[test]
fn a_rerun_of_a_simulated_job_forces_its_tests_and_waits_for_some() {
    let folder = scratch();
    let file = folder.path().join("answers");
    let simulate = |seed: u32| {
        let mut command = keel();
        command.args(["sim", "-n", "3", "--faults", "none", "--seed", &seed.to_string(), "--save"]);
        command.arg(&file).arg(program()).args(["answers", "2", "finish"]).run().succeeds()
    };
    // Some seeds steer nothing, and save no answers.
    let has_answers = |_: &Outcome| fs::read_to_string(&file).unwrap().contains("\"tested\"");
    let simulated = (0..20).map(simulate).find(has_answers).unwrap();
    for fabric in ["--fabric shm", "--fabric tcp"] {
        assert_eq!(hash(&replay(&file, fabric)), hash(&simulated));
    }
}

#[test]
fn a_recording_is_whole_after_a_crash_or_a_kill_of_a_rank_or_of_mpiexec() {
    let folder = scratch();
    let file = folder.path().join("ended");
    let crashed = record(&file, "-n 3", "answers 2 crash").run().exits_with(134);
    let again = replay(&file, "--no-shrink").exits_with(134).stderr_lacks("lacks");
    assert_eq!(hash(&again), hash(&crashed));

    for (flags, kills_mpiexec) in [("-n 3", false), ("-n 3", true), ("-n 3 -hosts a,b", true)] {
        let running = record(&file, flags, "answers 2 finish").env("HOLD", "1").start();
        running.wait_for("hash ");
        kill(if kills_mpiexec { running.pid() } else { running.rank(0) }, Signal::SIGKILL).unwrap();
        assert!(eventually(|| running.processes().iter().all(|it| *it == running.pid())));
        let killed = running.finish();
        let again = replay(&file, "").succeeds().stderr_has("ended early").stderr_lacks("warning");
        assert_eq!(hash(&again), hash(&killed), "{flags}");
    }
}

#[test]
fn sends_are_buffered_as_they_were_on_each_path() {
    let folder = scratch();
    let file = folder.path().join("crossed");
    // Ranks 0 and 1 share memory, whose frames are shorter than those to the other host.
    let flags = "-n 3 -ppn 2 -hosts a,b";
    record(&file, flags, "crossed 30000").run().fails().stderr_has("keel: deadlock:");
    replay(&file, "--no-shrink").fails().stderr_has("keel: deadlock:");
    record(&file, "-n 2 --fabric tcp", "crossed 30000").run().succeeds();
    replay(&file, "").succeeds();
}

#[test]
fn another_program_diverges_and_one_that_polls_by_the_clock_keeps_its_matches() {
    let folder = scratch();
    let file = folder.path().join("flood");
    record(&file, "-n 3", "flood 5").run().succeeds();
    for count in ["4", "6"] {
        let mut command = keel();
        command.arg("replay").arg(&file).arg("--").arg(program()).args(["flood", count]);
        command.run().fails().stderr_has("keel: diverged:");
    }
    let real = record(&file, "-n 3", "timed").run().succeeds();
    assert_eq!(hash(&replay(&file, "").succeeds()), hash(&real));
}

#[test]
fn what_cannot_be_recorded_is_refused_before_the_job_starts() {
    let folder = scratch();
    let (file, copy) = (folder.path().join("file"), folder.path().join("program"));
    fs::copy(program(), &copy).unwrap();
    let script = folder.path().join("job.py");
    fs::write(&script, "import mpi4py\n").unwrap();
    for (file, arguments, words) in [
        (&folder.path().join("absent/file"), "flood 1", "cannot write the recording"),
        (&folder.path().to_owned(), "flood 1", "must name a plain file"),
        (&copy, "flood 1", "which is no recording"),
        (&script, "flood 1", "which is no recording"),
        (&file, "flood 1 : -n 1 true", "takes one program"),
    ] {
        assert_eq!(record(file, "-n 2", arguments).run().fails().stderr_has(words).stdout, "");
    }
}
