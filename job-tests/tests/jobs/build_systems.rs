//! Compiler wrappers, and the build systems that look for an MPI.

use job_tests::{Run, prefix, tool};

#[test]
fn mpicc_shows_the_command_it_would_run() {
    let prefix = prefix().canonicalize().unwrap();
    let prefix = prefix.display();
    let shown = tool("mpicc").args(["-cc=gcc -m64", "-show", "-c", "a b.c"]).run().succeeds();
    assert_eq!(shown.stdout, format!("gcc -m64 -I{prefix}/include -c \"a b.c\"\n"));
    tool("mpicc").arg("-show").run().succeeds().stdout_has(&format!("-L{prefix}/lib"));
}
