//! The C and Fortran library. The programs in `programs/interface` hold the checks.

mod abis;
mod additions;
mod arguments;
mod breadth;
mod edges;
mod fortran;
mod languages;
mod requests;
mod sessions;

pub use languages::{python_with, python_with_mpi4py};

use std::path::{Path, PathBuf};
use std::process::Command;

use job_tests::{Run, compile, compile_for_mpich, have, keel, mpiexec};

fn source(name: &str) -> PathBuf {
    Path::new("job-tests/programs/interface").join(name)
}

fn job(ranks: u32, fabric: &str, program: &Path) -> Command {
    let mut job = mpiexec();
    job.args(["-n", &ranks.to_string(), "--fabric", fabric]).arg(program);
    job
}

#[track_caller]
fn passes(job: &mut Command) {
    job.run().succeeds().stdout_has("ok\n");
}

#[test]
fn every_kind_of_send_receive_and_request_works() {
    let program = compile(source("point_to_point.c"));
    for (ranks, fabric) in [(1, "shm"), (2, "shm"), (3, "shm"), (3, "tcp")] {
        passes(&mut job(ranks, fabric, &program));
    }
}

#[test]
fn every_kind_of_send_receive_and_request_survives_faults() {
    let program = compile(source("point_to_point.c"));
    keel().args(["sim", "-n", "3", "--seeds", "10"]).arg(program).run().succeeds();
}

#[test]
fn attributes_info_objects_and_error_handlers_work() {
    passes(&mut job(2, "shm", &compile(source("objects.c"))));
}

#[test]
fn bad_input_gets_its_class_and_its_cause() {
    for fabric in ["shm", "tcp"] {
        passes(&mut job(2, fabric, &compile(source("bad_input.c"))));
    }
}

/// These use most of the ABI's handles and constants, and here their values are MPICH's own.
#[test]
fn programs_built_for_mpich_pass_the_same_checks() {
    if have(&["mpicc.mpich"]) {
        for name in ["point_to_point.c", "objects.c", "bad_input.c"] {
            passes(&mut job(2, "shm", &compile_for_mpich(source(name))));
        }
    }
}

#[test]
fn a_fatal_error_ends_the_job_and_names_the_call() {
    let program = compile(source("bad_input.c"));
    for (mistake, class, words) in [
        ("rank", "MPI_ERR_RANK", "MPI_Send failed in rank 1"),
        ("truncate", "MPI_ERR_TRUNCATE", "has 16 bytes, but the buffer holds 4"),
        ("early", "MPI_ERR_OTHER", "MPI_Barrier failed: it was called before MPI_Init"),
        ("late", "MPI_ERR_OTHER", "it was called after MPI_Finalize"),
        ("twice", "MPI_ERR_OTHER", "only once"),
    ] {
        let outcome = job(2, "shm", &program).arg(mistake).run().fails();
        outcome.stderr_has("keel: erroneous: ").stderr_has(class).stderr_has(words);
    }
}

#[test]
fn a_million_objects_of_each_kind_leak_nothing() {
    let program = compile(source("leaks.c"));
    passes(job(1, "shm", &program).arg("1000000"));
    // Two ranks must meet for each communicator, which is slow on a busy machine.
    passes(job(2, "shm", &program).arg("20000"));
}

#[test]
fn a_message_of_more_than_4_gib_arrives() {
    passes(&mut job(2, "shm", &compile(source("large_count.c"))));
}

#[test]
fn a_call_from_a_signal_handler_is_the_programs_fault() {
    let outcome = job(2, "shm", &compile(source("bad_input.c"))).arg("signal").run().fails();
    outcome.stderr_has("keel: erroneous: MPI was called from inside").stderr_lacks("bug in Keel");
}
