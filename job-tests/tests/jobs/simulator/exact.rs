//! A program's own threads, waits, clocks and entropy come under the seed.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;

use job_tests::{Outcome, Run, compile, compile_with, keel, repository, scratch, skip, tool};

use super::{reported, sim};
use crate::c_interface::python_with;

/// Whether this kernel has syscall user dispatch, which takes "off" from any thread.
pub fn is_possible() -> bool {
    // SAFETY: it switches off what is not on.
    cfg!(target_arch = "x86_64") && unsafe { nix::libc::prctl(59, 0_u64, 0_u64, 0_u64, 0_u64) } == 0
}

fn is_skipped() -> bool {
    let is_skipped = !is_possible();
    if is_skipped {
        skip("exact threads need x86-64 and Linux 5.11");
    }
    is_skipped
}

fn source(name: &str) -> PathBuf {
    Path::new("job-tests/programs/exact").join(name)
}

fn case(flags: &str, name: &str) -> Command {
    let mut command = sim(&format!("-n 2 {flags}"), &compile(source("waits.c")));
    command.arg(name);
    command
}

/// Returns what the program printed, and the digest.
#[track_caller]
fn passes_exactly(command: &Command) -> (String, String) {
    let (outcome, report) = reported(command);
    let outcome = outcome.succeeds();
    assert_eq!(report["inexact"], false, "{outcome}");
    (outcome.stdout, report["digest"].to_string())
}

/// Runs of one seed go side by side, so each is the others' load. Returns each seed's output.
#[track_caller]
fn repeats(program: &Path, arguments: &[&str], seeds: u64) -> Vec<String> {
    let of_seed = |seed| {
        let run = || passes_exactly(sim(&format!("-n 2 --seed {seed}"), program).args(arguments));
        let runs = std::thread::scope(|all| [(); 3].map(|()| all.spawn(run)).map(|it| it.join()));
        let runs = BTreeSet::from(runs.map(Result::unwrap));
        assert_eq!(runs.len(), 1, "seed {seed}: {runs:#?}");
        runs.into_iter().next().unwrap().0
    };
    let outputs: Vec<_> = (0..seeds).map(of_seed).collect();
    assert_eq!(BTreeSet::from_iter(&outputs).len(), outputs.len(), "{outputs:#?}");
    outputs
}

/// The word that follows each `label`.
fn words_after<'a>(label: &str, outputs: &'a [String]) -> BTreeSet<&'a str> {
    let rests = outputs.iter().flat_map(|output| output.split(label).skip(1));
    rests.filter_map(|rest| rest.split_whitespace().next()).collect()
}

#[test]
fn threads_sleeps_clocks_and_entropy_repeat_bit_for_bit() {
    if is_skipped() {
        return;
    }
    for arguments in [&[][..], &["a thread before MPI_Init"]] {
        let outputs = repeats(&compile(source("repeats.c")), arguments, 3);
        assert!(words_after("order", &outputs).len() > 3, "{outputs:#?}");
        assert_eq!(words_after("entropy", &outputs).len(), 6, "{outputs:#?}");
    }
}

#[test]
fn a_search_makes_the_runs_that_its_seeds_make_alone() {
    if is_skipped() {
        return;
    }
    let digest = |flags: &str| {
        let (_, digest) = passes_exactly(&sim(flags, &compile(source("repeats.c"))));
        u64::from_str_radix(digest.trim_matches('"'), 16).unwrap()
    };
    let alone = (1..4).map(|seed| digest(&format!("-n 2 --seed {seed}")));
    assert_eq!(digest("-n 2 --first-seed 1 --seeds 3"), alone.fold(0, u64::wrapping_add));
}

#[test]
fn openmp_repeats_bit_for_bit() {
    if !is_skipped() {
        let program = compile_with(tool("mpicc"), source("openmp.c"), &["-fopenmp"]);
        let outputs = repeats(&program, &[], 3);
        assert!(words_after(":", &outputs).len() > 3, "{outputs:#?}");
    }
}

#[test]
fn numpy_and_python_threads_repeat_bit_for_bit() {
    let python = || python_with("numpy", &["mpi4py==4.1.2", "numpy"]);
    if let Some(python) = (!is_skipped()).then(python).flatten() {
        repeats(&python, &[repository().join(source("repeats.py")).to_str().unwrap()], 2);
    }
}

#[test]
fn a_search_finds_a_lost_update_and_it_replays() {
    if is_skipped() {
        return;
    }
    let folder = scratch();
    let mut search = case("--faults none --save lost.json", "lost-update");
    search.current_dir(folder.path()).run().exits_with(3).stderr_lacks("inexact");
    let replay = keel().args(["replay", "lost.json"]).current_dir(folder.path()).run();
    replay.exits_with(3).stderr_has("keel: rank-failed: ").stderr_lacks("warning");
}

fn deadlocks(name: &str) -> Outcome {
    case("--faults none", name).run().fails().stderr_has("keel: deadlock: ").stderr_lacks("inexact")
}

fn line_of(text: &str) -> String {
    let program = std::fs::read_to_string(repository().join(source("waits.c"))).unwrap();
    format!("waits.c:{}", 1 + program.lines().position(|line| line.contains(text)).unwrap())
}

#[test]
fn locks_in_two_orders_are_a_proved_deadlock() {
    if !is_skipped() {
        let words = "thread 1 waits for a mutex that thread 2 holds";
        deadlocks("lock-order").stderr_has(&format!("{words}  {}", line_of("the second lock")));
    }
}

#[test]
fn a_lock_that_is_held_in_an_mpi_call_is_a_proved_deadlock() {
    if !is_skipped() {
        let outcome = deadlocks("lock-in-mpi").stderr_has("MPI_Recv(source=1, tag=0");
        outcome.stderr_has(&format!("holds in its MPI call  {}", line_of("the sender's lock")));
    }
}

#[test]
fn a_spin_lets_others_run_and_stays_exact() {
    if is_skipped() {
        return;
    }
    for name in [
        "window-spin",
        "window-mutex",
        "spin",
        "spin-under-lock",
        "spin-for-a-time",
        "progress-thread",
    ] {
        let run = || passes_exactly(&case("--seeds 4 --fabric shm --faults none", name));
        assert_eq!(run(), run(), "{name}");
    }
}

#[test]
fn a_thread_that_polls_lets_an_outage_pass() {
    if !is_skipped() {
        let (outcome, report) =
            reported(&case("--seeds 12 --fabric verbs --faults outage", "progress-thread"));
        let outcome = outcome.succeeds();
        assert!(report["faults"]["outage"].as_u64() > Some(0), "{outcome}");
    }
}

#[test]
fn a_spin_that_nobody_ends_is_stalled_at_its_line() {
    if !is_skipped() {
        let outcome = case("--seed 0 --no-shrink", "hopeless-spin").run().fails();
        let outcome = outcome.stderr_has("keel: stalled: ").stderr_has("thread 0 spins");
        outcome.stderr_has(&line_of("while (!flag) {}"));
    }
}

#[test]
fn pipes_children_and_signals_work_and_stay_exact() {
    if is_skipped() {
        return;
    }
    for name in ["pipe", "own-output", "children", "signals"] {
        passes_exactly(&case("--seeds 3", name));
        passes_exactly(&case("--seed 3", name));
    }
    case("--seeds 8", "named-pipe").run().succeeds().stderr_lacks("stalled");
}

#[test]
fn what_cannot_be_caught_is_named() {
    if is_skipped() {
        return;
    }
    for (name, cause) in [
        ("spin-and-count", "counts its laps"),
        ("slow-child", "child process"),
        ("process-id", "process id"),
        ("signal-from-a-rank", "process id"),
    ] {
        case("--seed 1", name).run().succeeds().stderr_has("inexact: ").stderr_has(cause);
    }
}

#[test]
fn sanitizers_still_work() {
    let program = compile_with(tool("mpicc"), source("repeats.c"), &["-fsanitize=address"]);
    if !is_skipped() {
        passes_exactly(&sim("-n 2 --seeds 2", &program));
    }
    let program = compile_with(tool("mpicc"), source("waits.c"), &["-fsanitize=thread"]);
    let outcome =
        sim("-n 2 --seed 1 --faults none", &program).arg("progress-thread").run().succeeds();
    outcome.stderr_has(if is_possible() { "inexact: ThreadSanitizer" } else { "inexact: " });
}
