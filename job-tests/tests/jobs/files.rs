//! MPI-IO on real files. The programs in `programs/files` hold most of the checks.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use job_tests::{Run, compile, compile_for_mpich, have, keel, mpiexec, scratch};

fn source(name: &str) -> PathBuf {
    Path::new("job-tests/programs/files").join(name)
}

fn job(folder: &Path, ranks: u32, program: &Path) -> Command {
    let mut job = mpiexec();
    job.current_dir(folder).args(["-n", &ranks.to_string()]).arg(program);
    job
}

#[test]
fn every_call_works_and_leaves_no_file_behind() {
    let (folder, program) = (scratch(), compile(source("calls.c")));
    for (ranks, fabric, prefix) in [(1, "shm", ""), (2, "shm", "nfs:"), (3, "tcp", "ufs:")] {
        let mut job = job(folder.path(), ranks, &program);
        job.env("KEEL_FABRIC", fabric).arg(prefix).run().succeeds().stdout_has("ok\n");
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
    }
}

#[test]
fn every_call_survives_faults() {
    let (folder, mut sim) = (scratch(), keel());
    sim.current_dir(folder.path()).args(["sim", "-n", "3", "--seeds", "6"]);
    sim.arg(compile(source("calls.c"))).run().succeeds();
}

#[test]
fn threads_write_their_own_files_and_share_one() {
    let (folder, program) = (scratch(), compile(source("threads.c")));
    job(folder.path(), 2, &program).run().succeeds().stdout_has("ok\n");
    let mut sim = keel();
    sim.current_dir(folder.path())
        .args(["sim", "-n", "2", "--seeds", "3"])
        .arg(program)
        .run()
        .succeeds();
}

#[test]
fn fortran_writes_and_reads_columns() {
    if have(&["gfortran"]) {
        let folder = scratch();
        job(folder.path(), 3, &compile(source("columns.f90"))).run().succeeds().stdout_has("ok\n");
        let numbers: Vec<_> = (0..12).flat_map(i32::to_ne_bytes).collect();
        assert_eq!(fs::read(folder.path().join("columns")).unwrap(), numbers);
    }
}

#[test]
fn a_program_built_for_mpich_writes_the_same_bytes_as_under_mpich() {
    if have(&["mpicc.mpich", "mpiexec.mpich"]) {
        let (folder, program) = (scratch(), compile_for_mpich(source("array.c")));
        job(folder.path(), 3, &program).args(["ours", "100"]).run().succeeds();
        let mut mpich = Command::new("mpiexec.mpich");
        mpich.current_dir(folder.path()).env_remove("LD_LIBRARY_PATH").args(["-n", "3"]);
        mpich.arg(program).args(["theirs", "100"]).run().succeeds();
        let [ours, theirs] = ["ours", "theirs"].map(|it| fs::read(folder.path().join(it)).unwrap());
        assert!(ours.len() == 14_388 && ours == theirs);
    }
}

#[test]
fn memory_does_not_grow_with_the_file() {
    let (folder, program) = (scratch(), compile(source("array.c")));
    let outcome = job(folder.path(), 2, &program).args(["large", "1000000"]).run().succeeds();
    let kib = outcome.stdout.lines().find_map(|line| line.strip_prefix("grew by ")?.parse().ok());
    assert!(kib.is_some_and(|kib: u32| kib < 10_000), "for a file of 80 MB: {outcome}");
}

#[test]
fn ranks_that_see_different_folders_cannot_open_one_file() {
    let (folder, program) = (scratch(), compile(source("array.c")));
    let mut job = mpiexec();
    for name in ["a", "b"] {
        fs::create_dir(folder.path().join(name)).unwrap();
        job.args((name == "b").then_some(":")).args(["-n", "1", "-wdir", name]);
        job.arg(&program).args(["array", "20", "fatal"]);
    }
    job.current_dir(&folder).run().fails().stderr_has("the folder must be shared");
    assert_eq!(fs::read_dir(folder.path().join("b")).unwrap().count(), 0);
}

#[test]
fn a_full_disk_is_an_error_on_every_rank() {
    let (folder, program) = (scratch(), compile(source("array.c")));
    let outcome = job(folder.path(), 3, &program).args(["/dev/full", "100"]).run().succeeds();
    let is_told = |line: &&str| line.contains("cannot write to /dev/full: No space left on device");
    assert_eq!(outcome.stdout.lines().filter(is_told).count(), 3, "{outcome}");
    outcome.stderr_has("keel: warning: MPI_File_write_all failed");
    let fatal = job(folder.path(), 3, &program).args(["/dev/full", "100", "fatal"]).run();
    fatal.fails().stderr_has("MPI_ERR_NO_SPACE").stderr_lacks("keel: erroneous");
}

#[test]
fn the_simulator_fails_writes_only_when_asked_and_replays_them() {
    let (folder, program) = (scratch(), compile(source("array.c")));
    let sim = |flags: &[&str]| {
        let mut sim = keel();
        sim.current_dir(folder.path()).args(["sim", "-n", "2", "--seeds", "20"]).args(flags);
        sim.arg(&program).args(["array", "20", "fatal"]).run()
    };
    sim(&[]).succeeds();
    let outcome = sim(&["--failed-writes", "--save", "found.json"]).fails();
    outcome.stderr_has("No space left").stderr_has("to a file fails");
    let mut replay = keel();
    replay.current_dir(folder.path()).args(["replay", "found.json"]);
    replay.run().fails().stderr_has("No space left");
}

#[test]
fn a_rank_that_is_stuck_in_the_file_system_is_named_with_its_file_and_call() {
    for ranks in [1, 3] {
        let folder = scratch();
        let pipe = folder.path().join("pipe");
        nix::unistd::mkfifo(&pipe, nix::sys::stat::Mode::S_IRWXU).unwrap();
        let mut job = job(folder.path(), ranks, &compile(source("stuck.c")));
        let job = job.env("KEEL_STALL_WARNING", "1s").start();
        job.wait_for("the file system has not answered rank 0");
        job.wait_for("MPI_File_open for the file system, on pipe");
        let _reader = fs::File::open(pipe).unwrap();
        job.finish().succeeds().stdout_has("ok\n");
    }
}
