//! The order in which `call.rs`, `process.rs` and the helper use the lock and the alarm.

use std::sync::atomic::Ordering::{Acquire, Release};

use loom::sync::Arc;
use loom::thread::spawn;

use crate::alarm::Alarm;
use crate::lock::BiasedLock;
use crate::model_within;
use crate::sync::AtomicBool;

#[derive(Default)]
struct Driven {
    complete: bool,
    sleepers: u32,
    must_wake: bool,
}

struct Rank {
    driven: BiasedLock<Driven>,
    alarm: Alarm,
    /// A control message that completes the request.
    has_mail: AtomicBool,
}

impl Rank {
    fn new() -> Arc<Self> {
        let driven = BiasedLock::new(Driven::default());
        Arc::new(Self { driven, alarm: Alarm::default(), has_mail: AtomicBool::new(false) })
    }

    fn wait(&self) {
        let mut driven = self.driven.lock();
        while !driven.complete {
            let ticket = self.alarm.ticket();
            if self.has_mail.load(Acquire) {
                return self.complete(&mut driven);
            }
            driven.sleepers += 1;
            driven.must_wake = true;
            drop(driven);
            self.alarm.sleep(ticket, |bell| bell.unwrap().wait());
            driven = self.driven.lock();
            driven.sleepers -= 1;
            driven.must_wake &= driven.sleepers > 0;
        }
    }

    fn complete(&self, driven: &mut Driven) {
        driven.complete = true;
        if std::mem::take(&mut driven.must_wake) {
            self.alarm.ring();
        }
    }
}

/// Runs `waiters` threads in a wait, beside one that does `act`.
fn all_wake(waiters: usize, act: fn(&Rank)) {
    // With two waiters, three preemptions take many minutes.
    model_within(4 - waiters, move || {
        let rank = Rank::new();
        let jobs = std::iter::repeat_n(Rank::wait as fn(&Rank), waiters - 1).chain([act]);
        let threads: Vec<_> = jobs
            .map(|job| {
                let rank = rank.clone();
                spawn(move || job(&rank))
            })
            .collect();
        rank.wait();
        threads.into_iter().for_each(|thread| thread.join().unwrap());
        assert_eq!(rank.driven.lock().sleepers, 0);
    });
}

#[test]
fn a_sleeper_wakes_when_another_thread_completes_its_request() {
    all_wake(1, |rank| rank.complete(&mut rank.driven.lock()));
}

#[test]
fn a_sleeper_wakes_for_mail_whether_or_not_the_helper_gets_the_lock() {
    all_wake(1, |rank| {
        rank.has_mail.store(true, Release);
        match rank.driven.try_lock_as_helper() {
            Some(mut driven) => rank.complete(&mut driven),
            None => rank.alarm.ring(),
        }
    });
}

#[test]
fn one_sleeper_cannot_take_the_wake_up_of_another() {
    all_wake(2, |rank| {
        rank.has_mail.store(true, Release);
        rank.alarm.ring();
    });
}

#[test]
#[should_panic(expected = "deadlock")]
fn the_model_notices_a_wake_up_that_is_left_out() {
    all_wake(1, |rank| rank.driven.lock().complete = true);
}
