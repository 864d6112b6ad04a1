//! Every way that `roce-fault` breaks the network, under traffic whose bytes and order are checked.

use super::boot::in_lab;
use super::job::{Fault, Steady, counted, job, nothing_is_left_on_the_second_host, shown};

const LARGEST: usize = 300_000;
/// The card gives up after half a second, so that short outages break links too.
const HASTY: &str = "KEEL_ACK_TIMEOUT=14 KEEL_RDMA_RINGS=force --fabric verbs";

#[test]
#[ignore = "long"]
fn outages_short_long_repeated_and_during_recovery_are_survived() {
    in_lab(|| {
        let steady = Steady::start(&format!("{HASTY} -ppn 2"), LARGEST);
        Fault::lasts("roce", 1);
        steady.goes_on();
        // Each starts while links are being made again after the last.
        (0..4).for_each(|_| Fault::lasts("roce", 2));
        steady.goes_on();
        Fault::lasts("roce", 30);
        steady.goes_on();
        let outcome = steady.finish().stderr_lacks("TCP");
        assert!(counted(&outcome, "retry_exceeded") >= 3 && counted(&outcome, "reconnects") >= 3);
    });
}

#[test]
#[ignore = "long"]
fn loss_and_a_pulled_cable_are_survived() {
    in_lab(|| {
        let steady = Steady::start(&format!("{HASTY} -n 2"), LARGEST);
        let fault = Fault::start("lossy", 600);
        steady.goes_on();
        fault.lift();
        Fault::lasts("all", 10);
        steady.goes_on();
        assert!(counted(&steady.finish(), "reconnects") > 0);
    });
}

#[test]
#[ignore = "long"]
fn a_path_that_drops_large_packets_is_named_with_the_size_that_passes() {
    in_lab(|| {
        let steady = Steady::start(&format!("{HASTY} -n 2"), LARGEST);
        let fault = Fault::start("large", 600);
        steady.0.wait_for("MTU fault");
        steady.goes_on();
        let outcome = steady.finish();
        fault.lift();
        outcome.stderr_has("drops packets of 4096 bytes; 1024 bytes pass");
    });
}

#[test]
#[ignore = "long"]
fn traffic_falls_back_to_tcp_and_returns_to_rdma() {
    in_lab(|| {
        let steady = Steady::start("KEEL_ACK_TIMEOUT=14 -n 2", LARGEST);
        let fault = Fault::start("roce", 600);
        steady.0.wait_for("falling back to TCP");
        steady.goes_on();
        fault.lift();
        steady.0.wait_for("is back on verbs");
        steady.goes_on();
        let outcome = steady.finish().stderr_has("retry_exceeded_err");
        assert_eq!([counted(&outcome, "fallbacks"), counted(&outcome, "returns")], [1, 1]);
    });
}

#[test]
#[ignore = "long"]
fn a_silent_host_ends_the_job_and_nothing_is_left_on_it() {
    in_lab(|| {
        let steady = Steady::start("KEEL_PATH_DEADLINE=10s -n 2", LARGEST);
        let fault = Fault::start("all", 600);
        let outcome = shown(steady.0.finish());
        fault.lift();
        let report = outcome.stderr.lines().find(|line| line.starts_with("keel: unreachable:"));
        assert!(report.is_some_and(|line| line.contains("node1")), "{outcome}");
        outcome.fails();
        nothing_is_left_on_the_second_host();
    });
}

#[test]
fn datagrams_carry_every_size_through_an_outage() {
    in_lab(|| {
        let steady = Steady::start(&format!("{HASTY} KEEL_CONNECTIONS=0 -n 2"), 20_000);
        Fault::lasts("roce", 1);
        steady.goes_on();
        let outcome = steady.finish().stderr_lacks("TCP");
        assert!(counted(&outcome, "datagram_links") > 0 && counted(&outcome, "frames_resent") > 0);
        assert_eq!(counted(&outcome, "transfers_posted"), 0);
    });
}

#[test]
#[ignore = "long"]
fn busy_peers_leave_datagrams_for_connections_under_loss_and_outages() {
    in_lab(|| {
        let steady = Steady::start(&format!("{HASTY} KEEL_CONNECTIONS=1 -ppn 2"), LARGEST);
        let fault = Fault::start("lossy", 600);
        steady.goes_on();
        fault.lift();
        Fault::lasts("roce", 8);
        (0..10).for_each(|_| steady.goes_on());
        let outcome = steady.finish().stderr_lacks("TCP");
        assert!(counted(&outcome, "datagram_links") > 0 && counted(&outcome, "promotions") > 0);
    });
}

#[test]
fn puts_and_gets_go_by_rdma_and_atomics_count_once_through_an_outage() {
    in_lab(|| {
        let steady = Steady::of(job(&format!("{HASTY} -n 2"), "puts", ""));
        Fault::lasts("roce", 2);
        steady.goes_on();
        let outcome = steady.finish();
        assert!(counted(&outcome, "direct_accesses") >= 4 && counted(&outcome, "reconnects") > 0);
    });
}

#[test]
#[ignore = "long"]
fn links_are_made_through_relays_and_made_again_after_an_outage() {
    in_lab(|| {
        let steady = Steady::start(&format!("{HASTY} KEEL_RELAY_RADIX=2 -ppn 3"), 20_000);
        Fault::lasts("roce", 2);
        steady.goes_on();
        let outcome = steady.finish().stderr_lacks("TCP");
        assert!(counted(&outcome, "relayed") > 0 && counted(&outcome, "reconnects") > 0);
    });
}
