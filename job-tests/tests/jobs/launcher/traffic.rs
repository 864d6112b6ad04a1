//! Unmodified programs run, whichever `mpicc` built them.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use job_tests::{Run, compile, compile_for_mpich, compile_with, have, scratch};

use super::{fate, launch};

fn passes_on_every_size_of_job(program: &Path, fabric: &str) {
    // Nine rounds reach every size of message. Sixteen ranks make 240 pairs, so theirs are smaller.
    for (ranks, largest) in [(1, "4719952"), (2, "4719952"), (4, "4719952"), (16, "300000")] {
        let mut job = launch(&format!("-n {ranks} --fabric {fabric}"));
        let outcome = job.arg(program).args(["9", largest]).run().succeeds().stderr_lacks("keel:");
        assert_eq!(outcome.stdout, "started\nok\n", "{outcome}");
    }
}

#[test]
fn checked_traffic_passes_on_shared_memory() {
    passes_on_every_size_of_job(&compile("examples/checked_traffic.c"), "shm");
}

#[test]
fn checked_traffic_passes_on_tcp() {
    passes_on_every_size_of_job(&compile("examples/checked_traffic.c"), "tcp");
}

#[test]
fn checked_traffic_built_for_mpich_passes_on_both() {
    if have(&["mpicc.mpich"]) {
        for fabric in ["shm", "tcp"] {
            passes_on_every_size_of_job(&compile_for_mpich("examples/checked_traffic.c"), fabric);
        }
    }
}

#[test]
fn checked_traffic_passes_across_hosts() {
    let mut job = launch("-n 5 -ppn 2 -hosts a,b");
    job.arg(compile("examples/checked_traffic.c")).arg("9").run().succeeds().stdout_has("ok\n");
}

#[test]
fn debians_netpipe_passes_its_integrity_mode() {
    if !have(&["NPmpich2"]) {
        return;
    }
    let folder = scratch();
    let mut job = launch("-n 2 NPmpich2 -i -n 20 -u 4194304");
    // The launcher would warn if the ranks ran on MPICH.
    let outcome =
        job.current_dir(&folder).run().succeeds().stderr_lacks("keel:").stderr_lacks("failed");
    assert!(outcome.stderr.matches("Integrity check passed").count() > 30, "{outcome}");
}

#[test]
fn a_binary_with_a_path_to_mpich_gets_keel() {
    if !have(&["mpicc.mpich"]) {
        return;
    }
    let folder = scratch();
    let found = Command::new("cc").arg("-print-file-name=libmpich.so.12").run().succeeds();
    symlink(fs::canonicalize(found.stdout.trim()).unwrap(), folder.path().join("libmpich.so.12"))
        .unwrap();
    let build = |tags| {
        let flags = format!("-Wl,-rpath,{},{tags}", folder.path().display());
        compile_with(Command::new("mpicc.mpich"), "job-tests/programs/fate.c", &[&flags])
    };
    let (runpath, rpath) = (build("--enable-new-dtags"), build("--disable-new-dtags"));
    for (flags, program) in [("-n 2", &runpath), ("-n 2", &rpath), ("-n 2 env", &rpath)] {
        launch(flags)
            .arg(program)
            .arg("none")
            .run()
            .succeeds()
            .stdout_has("sum 1, program 0, Keel");
    }

    let hidden = format!("exec '{}' none", rpath.display());
    launch("-n 2 sh -c").arg(&hidden).run().succeeds().stdout_has("Keel");
    let on_mpich = launch("-n 2 env -u LD_AUDIT sh -c").arg(&hidden).run().succeeds();
    on_mpich.stdout_has("sum 1, program 0, MPIC").stderr_has("runs on another MPI library");
    launch("-n 2 --preload sh -c").arg(&hidden).run().succeeds().stdout_has("Keel");
}

#[test]
fn a_job_of_256_ranks_runs_on_one_host() {
    let outcome = fate("-n 256", "none").run().succeeds();
    assert_eq!(outcome.stdout.matches("sum 32640,").count(), 256, "{outcome}");
}
