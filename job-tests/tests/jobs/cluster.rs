//! Jobs on two hosts with real ssh, real Slurm and Debian's Hydra.

use std::path::Path;

use job_tests::{Cluster, Outcome, Run, compile, eventually, have, scratch};

use crate::launcher::fate_program;

pub const TWO_ON_EACH: [&str; 4] = ["0/4 on n0", "1/4 on n0", "2/4 on n1", "3/4 on n1"];

pub fn places(outcome: &Outcome) -> Vec<&str> {
    outcome.sorted_lines().iter().filter_map(|line| Some(line.split_once(": sum")?.0)).collect()
}

pub fn run(cluster: &Cluster, line: &str, program: &Path) -> Outcome {
    cluster.shell("n0", line).arg(program).run()
}

/// `launcher` starts one rank on each host.
pub fn check_reports_status_and_recovery(cluster: &Cluster, launcher: &str) {
    let deadlock =
        run(cluster, &format!(r#"{launcher} "$1""#), &compile("examples/deadlock_tags.c"));
    deadlock.fails().stderr_has("keel: deadlock: ").stderr_has("rank 1 on n1").stderr_has("tag=8");

    let folder = scratch();
    let gate = folder.path().join("gate");
    let job = cluster
        .shell("n0", &format!(r#"{launcher} "$1" gate"#))
        .arg(fate_program())
        .env("GATE", &gate)
        .start();
    job.wait_for("started");
    for host in ["n0", "n1"] {
        let status = || cluster.shell(host, "keel status").run().succeeds();
        assert!(
            eventually(|| status().stdout.contains("MPI_Recv(source=1, tag=5")),
            "{}",
            status()
        );
    }

    // Resets every connection between the two ranks. `ss` lists each socket that it destroys.
    // Ranks also inherit Hydra's own connection, and reach a PMIx launcher on loopback.
    let reset = r#"ss -Htnp state established | awk '/"fate"/ && !/hydra|127.0.0.1/ { print $3 }' | xargs -rn1 ss -HK state established src"#;
    cluster.shell("n1", reset).run().succeeds().stdout_has("198.51.100.1");
    std::fs::write(gate, "").unwrap();
    job.finish().succeeds().stdout_has("finished");
}

#[test]
fn srun_starts_ranks_through_pmi2_and_is_refused_without_it() {
    let Some(cluster) = Cluster::with_slurm() else { return };
    let outcome =
        run(&cluster, r#"srun --mpi=pmi2 -N 2 --ntasks-per-node=2 "$1" none"#, &fate_program())
            .succeeds();
    assert_eq!(places(&outcome), TWO_ON_EACH);
    let traffic = compile("examples/checked_traffic.c");
    run(&cluster, r#"srun --mpi=pmi2 -N 2 -n 5 -m cyclic "$1" 8"#, &traffic)
        .succeeds()
        .stdout_has("ok\n");

    let refused = run(&cluster, r#"srun --mpi=none -N 2 "$1" none"#, &fate_program()).fails();
    assert_eq!(
        refused.stderr_has("keel: misconfigured: ").stderr_has("srun --mpi=pmi2").stdout,
        ""
    );
}

#[test]
fn reports_status_and_recovery_work_under_srun() {
    let Some(cluster) = Cluster::with_slurm() else { return };
    check_reports_status_and_recovery(&cluster, "srun --mpi=pmi2 -N 2");
}

#[test]
fn mpiexec_in_an_allocation_takes_its_hosts_and_starts_one_step() {
    let Some(cluster) = Cluster::with_slurm() else { return };
    let allocate = "salloc --quiet -N 2 --ntasks-per-node=2 --cpus-per-task=2";
    let outcome =
        run(&cluster, &format!(r#"{allocate} mpiexec "$1" none"#), &fate_program()).succeeds();
    assert_eq!(places(&outcome), TWO_ON_EACH);

    let show = r#"sh -c 'echo $PMI_RANK $SLURMD_NODENAME step $SLURM_STEP_ID $SLURM_CPUS_PER_TASK $(cat); seq 50000 >&2'"#;
    let outcome = cluster
        .shell(
            "n0",
            &format!("echo typed | {allocate} mpiexec -hosts n1,n0 -launcher slurm {show}"),
        )
        .run()
        .succeeds();
    assert_eq!(outcome.sorted_lines()[0], "0 n1 step 0 2 typed");
    assert_eq!(outcome.stderr.lines().filter(|line| line.parse::<u32>().is_ok()).count(), 100_000);

    let crash = run(&cluster, &format!(r#"{allocate} mpiexec "$1" crash"#), &fate_program());
    crash.exits_with(139).stderr_has("rank 3 on n1 was killed by signal 11");
}

#[test]
fn a_batch_script_runs_mpiexec() {
    let Some(cluster) = Cluster::with_slurm() else { return };
    // `sbatch --wait` polls only every few seconds.
    let batch = r#"sbatch --quiet -N 2 -n 4 --ntasks-per-node=2 -o /run/out --wrap "mpiexec '$1' none; echo \$? >/run/status"
        until [ -s /run/status ]; do sleep 0.05; done; cat /run/out; exit $(</run/status)"#;
    assert_eq!(places(&run(&cluster, batch, &fate_program()).succeeds()), TWO_ON_EACH);
}

#[test]
fn reports_status_and_recovery_work_under_mpiexec_in_an_allocation() {
    let Some(cluster) = Cluster::with_slurm() else { return };
    check_reports_status_and_recovery(&cluster, "salloc --quiet -N 2 mpiexec");
}

#[test]
fn reports_status_and_recovery_work_under_hydra() {
    let Some(cluster) = Cluster::with_ssh().filter(|_| have(&["mpiexec.hydra"])) else { return };
    check_reports_status_and_recovery(
        &cluster,
        "mpiexec.hydra -localhost 198.51.100.1 -hosts n0,n1",
    );
}

#[test]
fn hosts_with_misleading_names_and_interfaces_find_a_path() {
    let Some(cluster) = Cluster::with_ssh() else { return };
    let outcome =
        run(&cluster, r#"mpiexec -ppn 2 -hosts n0,n1 "$1" none"#, &fate_program()).succeeds();
    assert_eq!(places(&outcome), TWO_ON_EACH);
    let traffic = compile("examples/checked_traffic.c");
    run(&cluster, r#"mpiexec -n 4 -hosts n1,n0 "$1" 8"#, &traffic).succeeds().stdout_has("ok\n");
}

#[test]
fn the_control_interface_is_the_only_one_used() {
    let Some(cluster) = Cluster::with_ssh() else { return };
    let on = |interface| {
        let flags =
            format!("-genv KEEL_CONTROL_INTERFACE {interface} -genv KEEL_STARTUP_DEADLINE 5s");
        run(&cluster, &format!(r#"mpiexec {flags} -hosts n0,n1 "$1" none"#), &fate_program())
    };
    on("cable").succeeds();
    let outcome = on("decoy").fails().stderr_has("keel: unreachable: ").stderr_has("192.0.2.1:");
    outcome.stderr_has("rank 0 on n0").stderr_has("rank 1 on n1").stderr_lacks("198.51.100.");
}

#[test]
fn under_srun_the_ranks_themselves_notice_a_death_and_a_silent_host() {
    let Some(cluster) = Cluster::with_slurm() else { return };
    for (what, words) in [("crash", "ended without"), ("return", "exited with status 0 without")] {
        let outcome =
            run(&cluster, &format!(r#"srun --mpi=pmi2 -N 2 "$1" {what}"#), &fate_program());
        outcome.fails().stderr_has(&format!("keel: rank-failed: rank 1 on n1 {words}"));
    }
    run(&cluster, r#"srun --mpi=pmi2 -N 2 "$1" abort"#, &fate_program())
        .fails()
        .stderr_has("code 42");
    let line = r#"KEEL_PATH_DEADLINE=4s srun --mpi=pmi2 -N 2 "$1" gate"#;
    let job = cluster.shell("n0", line).arg(fate_program()).start();
    job.wait_for("started");
    cluster.shell("n1", "ip link set cable down").run().succeeds();
    job.wait_for("keel: unreachable: the host of rank 1 on n1 has not answered");
}

#[test]
fn status_works_on_a_launch_host_that_has_no_rank() {
    let Some(cluster) = Cluster::with_ssh() else { return };
    let job = cluster.shell("n0", r#"mpiexec -hosts n1:2 "$1" gate"#).arg(fate_program()).start();
    job.wait_for("started");
    let status = || cluster.shell("n0", "keel status").run().succeeds();
    assert!(eventually(|| status().stdout.contains("MPI_Recv(source=1, tag=5")), "{}", status());
}

#[test]
fn real_ssh_failures_are_named() {
    let Some(cluster) = Cluster::with_ssh() else { return };
    for (host, words) in [("keyless", "keyless wants a password"), ("n2", "the host n2 is unknown")]
    {
        cluster
            .shell("n0", &format!("mpiexec -hosts n0,{host} sleep 600"))
            .run()
            .fails()
            .stderr_has(words);
    }
}

#[test]
fn a_silent_host_is_named_long_before_the_deadline_and_may_come_back() {
    let Some(cluster) = Cluster::with_ssh() else { return };
    let job = cluster.shell("n0", r#"mpiexec -hosts n0,n1 "$1" gate"#).arg(fate_program()).start();
    job.wait_for("started");
    cluster.shell("n1", "ip link set cable down").run().succeeds();
    job.wait_for("keel: warning: the host of rank 1 on n1 has not answered rank 0 on n0");
    cluster.shell("n1", "ip link set cable up").run().succeeds();
    let status = || cluster.shell("n0", "keel status").run().succeeds();
    assert!(eventually(|| !status().stdout.contains("answer")), "{}", status());
}

#[test]
fn a_pulled_cable_is_reported_and_both_sides_clean_up() {
    let Some(cluster) = Cluster::with_ssh() else { return };
    let line =
        "KEEL_PATH_DEADLINE=4s mpiexec -hosts n0,n1 sh -c 'echo $PMI_RANK started; exec sleep 600'";
    let job = cluster.shell("n0", line).start();
    ["0 started", "1 started"].iter().for_each(|line| job.wait_for(line));
    cluster.shell("n1", "ip link set cable down").run().succeeds();
    job.finish().fails().stderr_has("keel: unreachable: nothing was heard from n1 for 4s");
}
