//! Reports name calls as C++, Fortran and Python programs wrote them.

use std::path::PathBuf;

use job_tests::{Run, compile_with, have, keel, mpiexec, repository, tool};

use super::line_of;
use crate::c_interface::python_with_mpi4py;

const SCRIPT: &str = "job-tests/programs/foreign/skipped.py";

#[test]
fn functions_without_lines_are_demangled() {
    for (compiler, wrapper, source, name) in [
        ("g++", "mpicxx", "names.cpp", "in mesh::Halo<double>::swap\n"),
        ("gfortran", "mpifort", "names.f90", "in halo::swap_ends\n"),
    ] {
        if have(&[compiler]) {
            let source = format!("job-tests/programs/foreign/{source}");
            let program = compile_with(tool(wrapper), source, &["-O0", "-g0"]);
            mpiexec().args(["-n", "1"]).arg(&program).run().fails().stderr_has(name);
            keel().args(["sim", "-n", "1"]).arg(&program).run().fails().stderr_has(name);
        }
    }
}

/// `JOB_TESTS_PYTHONS` may list more interpreters that have mpi4py, as `PATH` lists folders.
fn pythons() -> Vec<PathBuf> {
    let listed = std::env::var_os("JOB_TESTS_PYTHONS");
    listed.iter().flat_map(std::env::split_paths).chain(python_with_mpi4py()).collect()
}

#[test]
fn a_python_deadlock_has_its_lines_and_mpi4pys_names() {
    let [reduction, caller, exchange] =
        ["world.allreduce", "yield", "world.Sendrecv_replace"].map(|code| line_of(SCRIPT, code));
    for python in pythons() {
        let (mut live, mut simulated) = (mpiexec(), keel());
        live.args(["-n", "2"]).arg(&python).arg(repository().join(SCRIPT)).arg("idle");
        simulated
            .args(["sim", "-n", "2", "--no-shrink"])
            .arg(&python)
            .arg(repository().join(SCRIPT));
        for job in [live.start(), simulated.start()] {
            let outcome =
                job.finish().fails().stderr_has("keel: deadlock: ").stderr_has("cycle: rank");
            outcome
                .stderr_has(&format!("mpi4py's allreduce at {reduction}, from {caller}"))
                .stderr_has(&format!("mpi4py's Sendrecv_replace at {exchange}"));
        }
    }
}

#[test]
fn a_python_thread_with_a_timer_leaves_only_a_stall_with_its_cycle() {
    let Some(python) = python_with_mpi4py() else { return };
    let mut job = mpiexec();
    job.args(["-n", "2"]).arg(python).arg(repository().join(SCRIPT)).arg("timer");
    let job = job.env("KEEL_STALL_WARNING", "3s").start();
    job.wait_for("other threads of ranks 0 and 1 could still call MPI");
    job.wait_for("cycle, unless one does: rank 0 -> rank 1 -> rank 0");
    job.wait_for(&line_of(SCRIPT, "world.allreduce"));
}
