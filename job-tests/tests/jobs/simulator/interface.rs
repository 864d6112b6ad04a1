//! The C interface under seeds. The programs in `programs/interface` hold the checks.

use std::process::Command;

use job_tests::{Run, compile, scratch};

use super::sim;

fn program(flags: &str, name: &str) -> Command {
    let source = format!("job-tests/programs/interface/{name}.c");
    sim(&format!("--no-shrink {flags}"), &compile(source))
}

#[track_caller]
fn passes(search: &mut Command) {
    search.run().succeeds().stderr_has("keel: ok: ");
}

#[test]
fn sends_receives_and_requests_give_the_right_results() {
    passes(&mut program("-n 1 --seeds 2", "point_to_point"));
    passes(&mut program("-n 2 --seeds 6", "point_to_point"));
    passes(&mut program("-n 4 --seeds 3", "tight_fits"));
    passes(&mut program("-n 2 --seeds 6", "rare_requests"));
}

#[test]
fn partitions_and_the_smaller_additions_of_mpi_4_and_5_give_the_right_results() {
    let folder = scratch();
    for (flags, name) in [("-n 3 --seeds 8", "partitioned"), ("-n 3 --seeds 6", "additions")] {
        let mut search = program(flags, name);
        passes(
            search.env("KEEL_INITIAL_ERRHANDLER", "mpi_errors_return").current_dir(folder.path()),
        );
    }
}

#[test]
fn collectives_give_the_right_results() {
    passes(&mut program("-n 3 --seeds 3", "collectives"));
    for ranks in [1, 2, 5] {
        passes(&mut program(&format!("-n {ranks} --seeds 3"), "every_collective"));
    }
}

#[test]
fn datatypes_operations_objects_and_windows_give_the_right_results() {
    passes(&mut program("-n 1 --seeds 1", "datatypes"));
    passes(&mut program("-n 2 --seeds 2", "every_reduction"));
    passes(&mut program("-n 2 --seeds 2", "objects"));
    // It polls with gets for accumulates, and mixes types to see the error. MPI forbids both.
    passes(&mut program("-n 3 --seeds 3 --ignore window-race --ignore type-mismatch", "windows"));
}

#[test]
fn bad_input_gets_its_class_and_its_cause() {
    passes(&mut program("-n 2 --seeds 3", "bad_input"));
}

#[test]
fn a_request_that_another_thread_waits_for_is_refused() {
    let outcome = program("-n 1 --seed 0", "shared_request").arg("wait").run().fails();
    outcome.stderr_has("keel: erroneous: ").stderr_has("another thread is waiting");
}

#[test]
fn a_copy_of_a_communicator_that_fails_is_no_mismatch_at_finalize() {
    passes(&mut program("-n 4 --seeds 20", "failed_copy"));
}
