//! Rings and striping on the device.

use super::boot::{in_lab, on_a_device};
use super::card::{WORK, link, next_event};
use super::job::{job, shell, shown};
use fabric_trait::*;
use fabric_verbs::{RingUse, Settings, Striped, Verbs};
use job_tests::{Run, eventually};
use std::fs;

fn with_rings(rings: RingUse) -> Verbs {
    Verbs::new(&Settings { rings, ..Settings::default() }).unwrap()
}

/// Each of `rounds` sends a frame each way. Most fit a ring, and every seventh does not.
fn converse(ends: &mut [Verbs; 2], rounds: usize) {
    for (round, from) in (0..rounds).flat_map(|round| [(round, 0), (round, 1)]) {
        let len = if round % 7 == 0 { 500 } else { round % 81 };
        let frame: Vec<_> = (0..len).map(|at| (round + at) as u8).collect();
        let to = Rank(1 - from as u32);
        assert!(eventually(|| {
            assert!(ends[from].poll().is_none());
            ends[from].reserve(to, len).map(|slot| slot.copy_from_slice(&frame)).is_ok()
        }));
        ends[from].post(to, len, Work { signalled: false, ..WORK });
        let Event::Received { frame: got, .. } = next_event(&mut ends[1 - from]) else { panic!() };
        // SAFETY: a frame is valid until it is released.
        assert_eq!(unsafe { got.0.as_ref() }, frame);
        ends[1 - from].release();
    }
}

#[test]
#[ignore = "long"]
fn verbs_conforms_with_rings() {
    on_a_device(|| {
        conformance::run(|| (0..conformance::RANKS).map(|_| with_rings(RingUse::Always)).collect());
    });
}

#[test]
fn a_busy_pair_gets_rings_and_gives_them_back_to_sleep() {
    in_lab(|| {
        let mut ends = [RingUse::Always, RingUse::Never].map(with_rings);
        let [lender, other] = &mut ends;
        link((lender, 0), (other, 1));
        converse(&mut ends, 250);
        let written = ends[1].ring_writes();
        assert!(written > 150 && ends[0].ring_writes() == 0, "{written}");

        for _ in 0..40 {
            ends[0].arm();
            std::thread::sleep(std::time::Duration::from_millis(5));
            assert!(ends.iter_mut().all(|end| end.poll().is_none()));
        }
        converse(&mut ends, 10);
        assert_eq!(ends[1].ring_writes(), written, "the ring was recalled");
        converse(&mut ends, 60);
        assert!(ends[1].ring_writes() > written, "and is lent again");
    });
}

#[test]
fn a_ring_that_never_empties_holds_up_no_offer_to_another_peer() {
    let send = |end: &mut Verbs, frames| {
        for _ in 0..frames {
            end.post_short(Rank(0), &mut ShortFrame::default(), 8, WORK).unwrap();
            assert!(matches!(next_event(end), Event::Completed { result: Ok(()), .. }));
        }
    };
    // As the engine polls.
    let take = |end: &mut Verbs, frames| {
        for _ in 0..frames {
            assert!(eventually(|| match end.poll_frame() {
                Next::Nothing => false,
                Next::Frame(..) => true,
                Next::Unknown => end.poll().is_some(),
            }));
        }
    };
    in_lab(|| {
        let mut ends = [RingUse::Always, RingUse::Never].map(with_rings);
        let ([lender, busy], mut late) = (&mut ends, with_rings(RingUse::Never));
        link((lender, 0), (busy, 1));
        link((lender, 0), (&mut late, 2));
        converse(&mut ends, 60);
        let [lender, busy] = &mut ends;
        send(&mut late, 31);
        take(lender, 31);
        let written = busy.ring_writes();
        send(busy, 100);
        assert_eq!(busy.ring_writes(), written + 100);
        // This frame earns a ring.
        send(&mut late, 1);
        take(lender, 60);
        let has_ring = |_| {
            std::thread::sleep(std::time::Duration::from_millis(50));
            assert!(late.poll().is_none());
            send(&mut late, 1);
            late.ring_writes() > 0
        };
        assert!((0..100).any(has_ring));
    });
}

#[test]
#[ignore = "long"]
fn a_card_that_promises_no_order_gets_no_rings_unless_forced() {
    in_lab(|| {
        let mut ends = [RingUse::WhereSafe; 2].map(with_rings);
        let [lower, higher] = &mut ends;
        link((lower, 0), (higher, 1));
        converse(&mut ends, 60);
        assert!(!ends[0].writes_in_order(Rank(1)) && ends[0].ring_writes() == 0);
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
    Verbs::striped(&Settings::default()).unwrap()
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
