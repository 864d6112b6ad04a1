//! What starts with no allocation.

use job_tests::{Run, compile};

use crate::launcher::launch;

#[test]
fn short_collectives_start_with_nothing_from_the_heap() {
    // Among more, blocks follow a tree, and the root of a gather allocates its last step.
    for ranks in ["-n 2", "-n 3", "-n 8"] {
        let outcome = launch(ranks).arg(compile("job-tests/programs/unallocated.c")).run();
        assert_eq!(outcome.succeeds().sorted_lines(), ["done"], "{ranks}");
    }
}
