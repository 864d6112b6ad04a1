//! Python.

use std::path::PathBuf;
use std::process::Command;
use std::sync::Mutex;

use job_tests::{Run, compile_with, have, keel, repository, skip, target, tool};

use super::{job, passes, source};

/// An interpreter that has PyPI's wheel of mpi4py.
pub fn python_with_mpi4py() -> Option<PathBuf> {
    python_with("mpi4py", &["mpi4py==4.1.2"])
}

/// An interpreter in the environment called `name`, with these wheels.
pub fn python_with(name: &str, wheels: &[&str]) -> Option<PathBuf> {
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _turn = ONE_AT_A_TIME.lock();
    have(&["python3"]).then_some(())?;
    let folder = target().join(name);
    let python = folder.join("bin/python");
    let mut environment = Command::new("python3");
    environment.args(["-m", "venv"]).arg(&folder);
    let mut install = Command::new(&python);
    install.args(["-m", "pip", "install", "--only-binary=:all:", "--retries=1"]).args(wheels);
    // Another test may be running the interpreter.
    let mut steps =
        (!folder.join("bin/pip").exists()).then_some(environment).into_iter().chain([install]);
    let failed = steps.find_map(|mut step| Some(step.run()).filter(|it| !it.status.success()));
    failed
        .inspect(|it| skip(&format!("{name} cannot be installed: {it}")))
        .is_none()
        .then_some(python)
}

#[test]
fn the_wheel_of_mpi4py_runs_for_real_and_in_the_simulator() {
    let Some(python) = python_with_mpi4py() else { return };
    let script = repository().join(source("script.py"));
    passes(job(3, "shm", &python).arg(&script));
    passes(keel().args(["sim", "-n", "3", "--seed", "1"]).arg(&python).arg(&script));
    if have(&["gfortran"]) {
        let library = compile_with(tool("mpifort"), source("extension.f90"), &["-shared", "-fPIC"]);
        let in_place = "import ctypes, sys; from mpi4py import MPI; \
                        assert ctypes.CDLL(sys.argv[1]).count_ranks() == 3; print('ok')";
        passes(job(3, "shm", &python).args(["-c", in_place]).arg(library));
    }
}
