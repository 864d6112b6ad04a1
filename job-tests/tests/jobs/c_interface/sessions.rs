//! Sessions, live and simulated.

use job_tests::{Run, compile, compile_with, have, keel, scratch, tool};
use std::process::Command;

use super::{job, passes, source};

const CASES: [&str; 6] = ["alone", "after", "around", "spawn", "threads", "threads-within"];

fn simulated(flags: &str, case: &str) -> job_tests::Outcome {
    let (mut command, folder) = (keel(), scratch());
    command.args(["sim", "--no-shrink"]).args(flags.split(' ')).arg(compile(source("sessions.c")));
    command.arg(case).current_dir(folder.path()).run()
}

#[test]
fn sessions_start_again_after_they_end_and_after_finalize() {
    let program = compile(source("sessions.c"));
    for case in CASES {
        for (ranks, fabric) in [(1, "shm"), (3, "shm"), (2, "tcp")] {
            let outcome = job(ranks, fabric, &program).arg(case).run().succeeds();
            outcome.stdout_has("ok\n").stderr_lacks("keel: ");
        }
        passes(Command::new(&program).arg(case));
    }
}

#[test]
fn a_thread_that_has_yet_to_start_its_session_may_end_a_wait() {
    passes(job(2, "shm", &compile(source("sessions.c"))).arg("beside"));
}

#[test]
fn sessions_end_cleanly_under_another_launcher() {
    if have(&["mpiexec.hydra"]) {
        let mut hydra = Command::new("mpiexec.hydra");
        hydra.args(["-n", "2"]).arg(compile(source("sessions.c"))).arg("alone");
        hydra.run().succeeds().stderr_lacks("keel: ");
    }
}

#[test]
fn sessions_survive_faults() {
    for case in CASES {
        simulated("-n 3 --seeds 4", case).succeeds().stderr_has("keel: ok: ");
    }
}

#[test]
fn mistakes_with_sessions_are_named() {
    let program = compile(source("sessions.c"));
    let mistakes = [
        ("deadlock", "deadlock: rank 0 waits for rank 1, which is in exit"),
        ("deadlock", "MPI_Recv(source=1, tag=7, solver)"),
        ("absent", "has not joined rank 0 in MPI_Comm_create_from_group"),
        ("tags", "with the same group and tag"),
        ("world", "exist only from MPI_Init to MPI_Finalize"),
        ("late", "after its last session had ended"),
        ("unended", "keel: rank-failed: "),
    ];
    let live = mistakes.map(|(case, _)| job(2, "shm", &program).arg(case).start());
    for (live, (case, words)) in live.into_iter().zip(mistakes) {
        live.finish().fails().stderr_has(words).stderr_lacks("dl-");
        simulated("-n 2 --seed 1", case).fails().stderr_has(words);
    }
}

#[test]
fn a_session_that_finalize_could_not_foresee_is_refused_with_the_reason() {
    let program = compile_with(tool("mpicc"), source("unforeseen_session.c"), &["-ldl"]);
    passes(&mut job(2, "shm", &program));
}
