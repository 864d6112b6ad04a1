//! Threads, children, and transfers while a rank is not in MPI.

use job_tests::{Run, compile};

use super::FABRICS;
use crate::launcher::launch;

#[track_caller]
fn passes(source: &str, argument: &str) {
    for fabric in FABRICS {
        let mut job = launch(&format!("-n 2 --fabric {fabric}"));
        job.arg(compile(source)).arg(argument).run().succeeds().stdout_has("ok\n");
    }
}

#[test]
fn all_four_thread_levels_work() {
    for level in ["0", "1", "2", "3"] {
        passes("job-tests/programs/threads.c", level);
    }
}

#[test]
fn threads_that_share_an_application_lock_exchange_large_messages() {
    passes("examples/threads_large.c", "5");
}

#[test]
fn isend_and_test_return_while_the_receiver_is_stopped() {
    passes("job-tests/programs/progress.c", "stopped-receiver");
}

#[test]
fn a_transfer_advances_while_either_side_computes() {
    passes("job-tests/programs/progress.c", "sender-computes");
    passes("job-tests/programs/progress.c", "receiver-computes");
}

#[test]
fn freed_receives_get_their_messages_before_finalize_returns() {
    let mut job = launch("-n 3");
    job.arg(compile("job-tests/programs/freed.c"));
    job.run().succeeds().stdout_has("100 arrived\n");
}

#[test]
fn fork_and_system_are_safe_during_a_transfer() {
    passes("job-tests/programs/progress.c", "children");
}
