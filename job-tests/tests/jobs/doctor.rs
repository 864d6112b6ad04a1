//! `keel doctor` on hosts that need no RDMA. `lab/settings.rs` has the rest.

use job_tests::{Outcome, Run, fake_ssh, keel};

fn doctor(settings: &[(&str, &str)], flags: &str) -> Outcome {
    let mut command = keel();
    command.env("KEEL_FABRIC", "tcp").envs(settings.iter().copied()).arg("doctor");
    command.arg("-launcher-exec").arg(fake_ssh()).args(flags.split_whitespace()).run()
}

#[test]
fn this_host_alone_is_checked_with_no_flag() {
    (doctor(&[], "").succeeds().stdout_has("ok      shared memory").stdout_has(", build "))
        .stderr_has("keel: ok: no problem");
}

#[test]
fn a_jobs_own_flags_check_its_hosts_and_the_paths_between_them() {
    doctor(&[], "-n 6 -ppn 2 -l -hosts a,b,c").succeeds().stdout_has("full-size packets pass");
}

#[test]
fn a_host_that_cannot_be_reached_is_a_problem_with_a_fix() {
    let outcome = doctor(&[], "-hosts a,b -launcher-exec false");
    outcome.fails().stdout_has("PROBLEM launch").stdout_has("fix: ");
}

#[test]
fn a_card_that_is_named_and_missing_is_a_problem() {
    let outcome = doctor(&[("KEEL_FABRIC", "auto"), ("KEEL_DEVICE", "absent")], "");
    outcome.fails().stdout_has("PROBLEM rdma").stdout_has("no device absent");
}

#[test]
fn a_bad_setting_is_refused_once() {
    let outcome = doctor(&[("KEEL_MTU", "1500")], "-hosts a,b").fails();
    assert_eq!(outcome.stderr.matches("KEEL_MTU=1500").count(), 1, "{outcome}");
}

#[test]
fn keel_runs_where_libibverbs_cannot_be_loaded() {
    let folder = job_tests::scratch();
    std::fs::write(folder.path().join("libibverbs.so.1"), "").unwrap();
    let settings = [("KEEL_FABRIC", "auto"), ("LD_LIBRARY_PATH", folder.path().to_str().unwrap())];
    doctor(&settings, "").stdout_has("ok      shared memory");
    let mut job = keel();
    job.envs(settings).args(["run", "-n", "2"]).arg(job_tests::compile("examples/exchange.c"));
    job.run().succeeds();
}
