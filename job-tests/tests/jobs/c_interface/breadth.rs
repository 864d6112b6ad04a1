//! Datatypes, collectives, communicators and windows, from C.

use super::{job, passes, source};
use job_tests::{Run, compile, keel};

#[test]
fn datatypes_and_operations_work_and_check_their_arguments() {
    passes(&mut job(1, "shm", &compile(source("datatypes.c"))));
}

#[test]
fn collectives_and_communicators_work_and_check_their_arguments() {
    let program = compile(source("collectives.c"));
    passes(&mut job(2, "shm", &program));
    passes(&mut job(5, "tcp", &program));
    keel().args(["sim", "-n", "4", "--seeds", "5"]).arg(program).run().succeeds();
}

#[test]
fn windows_work_and_check_their_arguments_and_a_busy_target_is_served() {
    let program = compile(source("windows.c"));
    passes(job(3, "shm", &program).arg("busy"));
    passes(job(2, "tcp", &program).arg("busy"));
    // It polls with gets for accumulates, and mixes types to see the error. MPI forbids both.
    let flags = "sim -n 4 --seeds 5 --ignore window-race --ignore type-mismatch";
    keel().args(flags.split(' ')).arg(program).run().succeeds();
}
