//! Rings and striping on the device.

use super::boot::in_lab;
use super::job::{Steady, counted, job, shell, shown};
use fabric_trait::conformance;
use fabric_verbs::{Settings, Verbs};
use job_tests::{Run, eventually};
use mpi_core::{Config, Striped};
use std::fs;
use std::process::Command;

#[test]
fn a_busy_pair_uses_rings_on_a_card_that_promises_no_order_only_if_forced() {
    in_lab(|| {
        for (setting, unused) in [("force", 0), ("auto", 2)] {
            let mut job = job("--fabric verbs -n 2", "steady", "send 8 200");
            let outcome = shown(job.env("KEEL_RDMA_RINGS", setting).run()).succeeds();
            let outcome =
                outcome.stdout_has("ok").stderr_has("ring_writes").stderr_lacks("warning");
            assert_eq!(outcome.stderr.matches(r#""ring_writes":0,"#).count(), unused, "{outcome}");
        }
    });
}

/// A second device, on the loopback interface. It reaches only its own host.
struct SecondPort;

impl SecondPort {
    fn add() -> Self {
        shell("ip addr add 203.0.113.1/32 dev lo && rdma link add rxe1 type rxe netdev lo")
            .succeeds();
        assert!(eventually(|| striped().second().is_some()), "{:?}", fabric_verbs::survey());
        Self
    }

    fn packets(&self) -> u64 {
        let counter = "/sys/class/infiniband/rxe1/ports/1/hw_counters/rcvd_pkts";
        fs::read_to_string(counter).unwrap().trim().parse().unwrap()
    }
}

impl Drop for SecondPort {
    fn drop(&mut self) {
        shell("rdma link delete rxe1; ip addr del 203.0.113.1/32 dev lo");
    }
}

fn striped() -> Striped<Verbs> {
    let fabric_verbs::Ports { first, second, .. } = Verbs::ports(&Settings::default()).unwrap();
    Striped::new(first, second, &Config::default())
}

#[test]
#[ignore = "long"]
fn large_messages_are_shared_between_two_ports() {
    in_lab(|| {
        let second = SecondPort::add();
        // Two hosts in name, on one machine, so that the second ports reach each other.
        let flags = "--launcher fork --fabric verbs -n 2";
        let outcome = shown(job(flags, "steady", "send 300000 6").run());
        outcome.succeeds().stdout_has("ok").stderr_has("second port rxe1").stderr_lacks("warning");
        // Each way, four rounds or more send it 150,000 bytes.
        assert!(second.packets() > 2 * 4 * 150_000 / 4096, "{}", second.packets());
    });
}

#[test]
#[ignore = "long"]
fn two_ports_conform_and_a_peer_with_one_port_is_served() {
    in_lab(|| {
        let _second = SecondPort::add();
        conformance::run(|| (0..conformance::RANKS).map(|_| striped()).collect());
        let outcome = shown(job("--fabric verbs -n 2", "steady", "bsend 300000 3").run());
        outcome.succeeds().stdout_has("ok").stderr_has("second port rxe1").stderr_lacks("warning");
    });
}

#[test]
#[ignore = "long"]
fn a_link_whose_port_goes_down_goes_on_through_the_other() {
    in_lab(|| {
        let _second = SecondPort::add();
        let steady = Steady::start("KEEL_ACK_TIMEOUT=14 --launcher fork -n 2", 300_000);
        shell("ip link set eth0 down").succeeds();
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            steady.0.wait_for("going on through another port");
            steady.goes_on();
            steady.finish()
        }));
        shell("ip link set eth0 up").succeeds();
        let outcome = outcome.unwrap().stderr_lacks("falling back");
        assert_eq!([counted(&outcome, "port_changes"), counted(&outcome, "fallbacks")], [1, 0]);
    });
}

/// Soft-RoCE has no bonds, so the job is shown a sysfs in which its interface is one.
#[test]
#[ignore = "long"]
fn large_messages_are_shared_between_the_members_of_a_bond() {
    in_lab(|| {
        let job = job("--launcher fork --fabric verbs -n 2", "steady", "send 300000 3");
        let script = "mount -t tmpfs none /sys/class/net && mkdir -p /sys/class/net/eth0/bonding &&
            echo 2 >/sys/class/net/eth0/bonding/ad_num_ports && exec \"$@\"";
        let mut bonded = Command::new("unshare");
        bonded.args(["-m", "sh", "-c", script, "sh"]).arg(job.get_program()).args(job.get_args());
        let outcome = shown(bonded.env("KEEL_VERBOSE", "on").run());
        outcome.succeeds().stdout_has("ok").stderr_has("second port rxe0").stderr_lacks("warning");
    });
}
