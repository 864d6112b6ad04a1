//! The text and the JSON agree, and say why, where a rank fails or waits outside MPI.

use job_tests::{Run, keel};

use super::{launch, launchers, program, reported};
use crate::c_interface::python_with_mpi4py;

#[test]
fn a_failure_before_init_or_after_finalize_is_the_verdict() {
    let program = program("outside.c").display().to_string();
    for (what, verdict, words) in [
        ("before", "erroneous", "it was called before MPI_Init"),
        ("after", "erroneous", "it was called after MPI_Finalize"),
        ("again", "erroneous", "MPI can be initialised only once"),
        ("abort-before", "rank-failed", "called MPI_Abort with the code 9"),
        ("abort-after", "rank-failed", "called MPI_Abort with the code 9"),
    ] {
        let mut search = keel();
        search.args(["sim", "-n", "2"]);
        let direct =
            launchers().into_iter().chain([search]).map(|it| reported(it, &[&program, what]));
        let hidden =
            launchers().map(|it| reported(it, &["sh", "-c", r#""$0" $1; true"#, &program, what]));
        for (outcome, json) in direct.chain(hidden) {
            assert_eq!(json["verdict"], verdict, "{outcome}");
            outcome.fails().stderr_has(words);
        }
    }
}

#[test]
fn a_rank_that_cannot_reach_its_launcher_still_gives_the_verdict() {
    let program = program("outside.c").display().to_string();
    let words = ["bash", "-c", r#"exec {PMI_FD}>&-; "$0" none"#, &program];
    let (outcome, json) = reported(launch("-n 2"), &words);
    assert_eq!(json["verdict"], "misconfigured", "{outcome}");
    outcome.stderr_has("is not an open socket");
}

#[test]
fn the_failure_of_a_ranks_child_is_only_a_notice() {
    let program = program("outside.c").display().to_string();
    let (outcome, json) = reported(launch("-n 2"), &[&program, "child"]);
    assert_eq!(json["notices"][0]["verdict"], "erroneous", "{outcome}");
    outcome.succeeds();
}

#[test]
fn a_pool_that_waits_for_the_thread_which_got_an_error_is_reported() {
    let Some(python) = python_with_mpi4py() else { return };
    let script = "from mpi4py.futures import MPIPoolExecutor as Pool; \
         Pool(2, python_exe='/no/python').submit(abs, 1).result()";
    let job = launch("-n 1").arg(python).args(["-c", script]).start();

    job.wait_for("keel: stalled: rank 0 on ");
    job.wait_for("waits outside MPI since MPI_Comm_spawn failed: the new job has failed");
}
