//! Hosts that are short of something, or forbid something.

use std::process::Command;

use job_tests::{Outcome, Run, compile, compile_with, prefix, scratch, unshare};

use crate::launcher::launch;

/// Checked traffic on four ranks, each started through `wrapper`.
fn traffic_after(flags: &str, wrapper: &str) -> Outcome {
    let mut job = launch(&format!("-n 4 {flags} sh -c"));
    job.arg(format!(r#"{wrapper} "$0" 9"#)).arg(compile("examples/checked_traffic.c")).run()
}

#[test]
fn a_small_and_full_dev_shm_does_not_matter() {
    let Some(mut confined) = unshare("--mount") else { return };
    let script = r#"mount -t tmpfs -o size=4k tmpfs /dev/shm && ! cat /dev/zero >/dev/shm/filler &&
        "$0" -n 4 --fabric shm "$1" 9"#;
    confined.args(["sh", "-c", script]).arg(prefix().join("bin/mpiexec"));
    let outcome = confined.arg(compile("examples/checked_traffic.c")).run().succeeds();
    outcome.stdout_has("ok\n").stderr_has("No space left").stderr_lacks("keel:");
}

#[test]
fn a_limit_on_shared_memory_is_named() {
    let Some(mut confined) = unshare("--ipc --mount --pid --fork --mount-proc") else { return };
    let script = r#"echo 4096 >/proc/sys/kernel/shmmax && "$0" -n 2 --fabric shm "$1" 9"#;
    confined.args(["sh", "-c", script]).arg(prefix().join("bin/mpiexec"));
    let outcome = confined.arg(compile("examples/checked_traffic.c")).run().fails();
    outcome.stderr_has("in start-up phase `fabrics`").stderr_has("kernel.shmmax");
}

#[test]
fn large_messages_arrive_where_cross_process_copies_are_denied() {
    let confined = compile_with(Command::new("cc"), "job-tests/programs/confined.c", &[]);
    for (denied, is_refused) in [("none", false), ("1", true), ("*", true)] {
        let script = format!(
            r#"case $PMI_RANK in {denied}) exec '{}' "$0";; *) exec "$0";; esac"#,
            confined.display()
        );
        let mut job = launch("-n 2 -verbose --fabric shm sh -c");
        job.arg(script).arg(compile("job-tests/programs/long_exchange.c"));
        let outcome = job.env("KEEL_OVERSUBSCRIBED", "off").run().succeeds().stdout_has("ok\n");
        let unrefused = outcome.stderr.matches(r#""transfers_refused":0"#).count();
        assert_eq!(unrefused < 2, is_refused, "{outcome}");
    }
}

#[test]
fn a_loop_of_gets_on_an_oversubscribed_host_serves_others_with_and_without_cma() {
    let confined = compile_with(Command::new("cc"), "job-tests/programs/confined.c", &[]);
    for (wrapper, is_refused) in [("env".as_ref(), false), (confined.as_path(), true)] {
        let mut job = launch("-n 2 -verbose --fabric shm");
        job.arg(wrapper).arg(compile("job-tests/programs/flag.c"));
        let outcome = job.env("KEEL_OVERSUBSCRIBED", "on").run().succeeds().stdout_has("ok\n");
        let without_cma = outcome.stderr.matches(r#""direct_accesses":0"#).count();
        assert_eq!(without_cma, 1 + usize::from(is_refused), "{outcome}");
    }
}

#[test]
fn a_job_runs_on_few_descriptors() {
    for flags in ["--fabric shm", "--fabric tcp", "-hosts a,b"] {
        traffic_after(flags, "ulimit -n 32; exec").succeeds().stdout_has("ok\n");
    }
}

#[test]
fn a_low_soft_limit_on_descriptors_is_raised() {
    traffic_after("--fabric tcp", "ulimit -Sn 6; exec").succeeds().stdout_has("ok\n");
}

#[test]
fn too_few_descriptors_are_named() {
    // Short at start-up, and short only once the links are made.
    for limit in [5, 12] {
        let outcome = traffic_after("--fabric tcp", &format!("ulimit -n {limit}; exec")).fails();
        outcome.stderr_has("has run out of file descriptors").stderr_has("ulimit -n");
    }
}

#[test]
fn a_rank_that_runs_out_of_memory_is_exhausted() {
    let outcome = launch("-n 2").arg(compile("job-tests/programs/hoard.c")).run().fails();
    let outcome = outcome.stderr_has("keel: exhausted: rank 1 on ");
    outcome.stderr_has("has run out of memory").stderr_has("`ulimit -d`, is 102400 KiB");
}

#[test]
fn a_kill_is_put_down_to_memory_only_if_the_kernel_counted_one() {
    for (kills, verdict) in [("1", "keel: exhausted: "), ("0", "keel: rank-failed: ")] {
        let (Some(mut confined), folder) = (unshare("--mount"), scratch()) else { return };
        let script = r#"echo oom_kill 0 >counters && mount --bind counters /proc/vmstat &&
            "$0" -n 1 sh -c "echo oom_kill $1 >counters; kill -KILL \$\$""#;
        confined.current_dir(&folder).args(["sh", "-c", script]).arg(prefix().join("bin/mpiexec"));
        confined.arg(kills).run().fails().stderr_has(verdict);
    }
}
