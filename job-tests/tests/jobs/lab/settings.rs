//! What the RDMA settings do to the device, and what `keel doctor` makes of the lab.

use super::boot::{in_lab, program};
use super::job::{Fault, HOSTS, Steady, counted, job, shell, shown};
use job_tests::{Outcome, Run, keel};
use std::process::Command;

#[test]
#[ignore = "long"]
fn each_setting_reaches_the_device() {
    in_lab(|| {
        let count_class = "tc qdisc add dev eth0 clsact && tc filter add dev eth0 ingress \
            protocol ipv6 u32 match ip6 priority 104 0xfc match ip6 dport 4791 0xffff action pass";
        shell(count_class).succeeds();
        let flags = "KEEL_DEVICE=rxe0 KEEL_PORT=1 KEEL_GID_INDEX=0 KEEL_SERVICE_LEVEL=3 \
            KEEL_PARTITION_KEY=0xffff KEEL_TRAFFIC_CLASS=104 KEEL_MTU=1024 \
            KEEL_CONTROL_INTERFACE=eth0 KEEL_REGISTRATION_CACHE=off KEEL_EAGER_LIMIT=0 \
            --fabric verbs -n 2";
        let outcome = shown(job(flags, "steady", "ssend 70000 1").run());
        let seen = shell("tc -s filter show dev eth0 ingress; tc qdisc del dev eth0 clsact").stdout;
        outcome.succeeds().stderr_has("MTU 1024, GID fe80::").stderr_has("index 0");
        assert!(seen.contains(" pkt ") && !seen.contains(" 0 pkt "), "{seen}");
    });
}

#[test]
#[ignore = "long"]
fn the_timeout_decides_whether_a_short_outage_breaks_a_link() {
    in_lab(|| {
        for (timeout, breaks) in [(14, true), (18, false)] {
            let steady = Steady::start(&format!("KEEL_ACK_TIMEOUT={timeout} -n 2"), 4096);
            Fault::lasts("roce", 1);
            steady.goes_on();
            assert_eq!(counted(&steady.finish(), "retry_exceeded") > 0, breaks);
        }
    });
}

#[test]
#[ignore = "long"]
fn a_setting_that_names_what_a_host_lacks_is_refused_with_what_it_has() {
    in_lab(|| {
        for (setting, words) in [
            ("KEEL_DEVICE=mlx5_0", "no device mlx5_0; it has rxe0 port 1"),
            ("KEEL_PORT=2", "no port 2; it has rxe0 port 1"),
            ("KEEL_GID_INDEX=7", "has no GID 7; it has GID fe80::"),
            ("KEEL_PARTITION_KEY=0x8001", "not in partition 0x8001; it is in 0xffff"),
            ("KEEL_CONTROL_INTERFACE=ib9", "are [eth0, lo]"),
        ] {
            let outcome = shown(job(&format!("{setting} -n 2"), "steady", "send 8 1").run());
            outcome.fails().stderr_has("keel: misconfigured:").stderr_has(words);
        }
    });
}

fn doctor() -> Outcome {
    let outcome = keel().arg("doctor").args(HOSTS).run();
    print!("{}{}", outcome.stdout, outcome.stderr);
    outcome
}

#[test]
#[ignore = "long"]
fn the_doctor_passes_the_lab_and_names_an_mtu_fault_with_its_fix() {
    in_lab(|| {
        (doctor().succeeds().stderr_has("keel: ok: no problem and 0 notes on 2 hosts"))
            .stdout_has("node0 and node1: packets of 8 to 4096 bytes pass");
        let fault = Fault::start("large", 600);
        let outcome = doctor();
        fault.lift();
        (outcome.fails().stdout_has("KEEL_MTU=1024"))
            .stdout_has("node1: MTU fault to node0: packets of 1024 bytes pass, and 2048 do not");
    });
}

#[test]
#[ignore = "long"]
fn the_doctor_names_blocked_roce_a_low_lock_limit_and_a_small_mtu() {
    in_lab(|| {
        let fault = Fault::start("roce", 600);
        let outcome = doctor();
        fault.lift();
        outcome.fails().stdout_has("no packet reaches node1, though TCP does").stdout_has("4791");

        let limited = "prlimit --memlock=65536 setpriv --bounding-set -ipc_lock";
        let keel = keel().get_program().to_str().unwrap().to_owned();
        let line = format!("KEEL_MTU=1024 {limited} {} doctor", shell_words::quote(&keel));
        (shell(&line).succeeds().stdout_has("64 KiB (ulimit -l)").stdout_has("limits.conf"))
            .stdout_has("packets of 1024 bytes, where 4096 would be faster");
    });
}

#[test]
fn the_doctor_names_a_card_whose_library_cannot_be_loaded() {
    in_lab(|| {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("libibverbs.so.1"), "").unwrap();
        let outcome = keel().arg("doctor").env("LD_LIBRARY_PATH", folder.path()).run();
        outcome.fails().stdout_has("rxe0").stdout_has("install libibverbs");
    });
}

#[test]
fn without_userfaultfd_the_doctor_says_so_and_long_messages_still_arrive() {
    in_lab(|| {
        let mut doctor = Command::new(program("confined"));
        let outcome = doctor.arg(keel().get_program()).arg("doctor").run().succeeds();
        outcome.stdout_has("registered for each large message").stdout_has("userfaultfd");

        let mut confined = job("--fabric verbs -n 2", "confined", "");
        confined.arg(program("steady")).args(["send", "300000", "2"]);
        let outcome = shown(confined.run()).succeeds().stdout_has("ok\n");
        assert_eq!(counted(&outcome, "transfers_refused"), 0);
    });
}
