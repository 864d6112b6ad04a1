//! Calls that wait for a descriptor, a signal or a child. The thread looks, without blocking,
//! whenever another has done something that may concern it, and now and then.
//!
//! A child, the network and the kernel's timers live in real time. While the program has any of
//! them, no time limit ends before it has also passed there.

use super::calls::{Call, Fate};
use super::clocks::SECOND;
use super::kernel::{self, into};
use super::threads::{LONGEST_BACKOFF, Wait, Woken};
use super::{Control, Stage};
use crate::rank::turn::NEVER;
use libc::*;
use std::cell::Cell;

pub(super) const MILLISECOND: u64 = SECOND / 1000;
/// All else stands still for this long while the program waits for a child, which keeps it exact.
const PATIENCE_WITH_CHILDREN: u64 = 10 * SECOND;
const SHORTEST_BACKOFF: u64 = 10_000;
const LONG_WAIT: u64 = 3600 * SECOND;
const NAPS: (u64, u64) = (50_000, 2 * MILLISECOND);
const FOR_A_CHILD: &str = "waitpid";
const BY_A_CHILD: &str = "the program went on, or slept, while a child process of its own ran";

pub(super) struct Outside {
    may_have_children: Cell<bool>,
    has_lost_patience: Cell<bool>,
    /// Why the program depends on real time for good.
    real_time: Cell<Option<&'static str>>,
    has_stood_aside: Cell<bool>,
    pub tickets: Cell<u64>,
}

impl Outside {
    pub const fn new() -> Self {
        Self {
            may_have_children: Cell::new(false),
            has_lost_patience: Cell::new(false),
            real_time: Cell::new(None),
            has_stood_aside: Cell::new(false),
            tickets: Cell::new(0),
        }
    }

    pub fn note_fork(&self) {
        self.may_have_children.set(true);
    }

    fn has_children(&self) -> bool {
        // Without `WEXITED` those that have ended are not counted.
        let how = (WNOHANG | WNOWAIT | WSTOPPED | __WALL) as usize;
        // SAFETY: it takes no pointer, and changes nothing.
        let ask = || unsafe { kernel::syscall(SYS_waitid, [P_ALL as usize, 0, 0, how]) == 0 };
        self.may_have_children.set(self.may_have_children.get() && ask());
        self.may_have_children.get()
    }
}

/// The times at which a thread looks again.
pub(super) struct Backoff {
    until: u64,
    step: u64,
    waited: u64,
}

impl Backoff {
    pub fn new(until: u64) -> Self {
        Self { until, step: SHORTEST_BACKOFF, waited: 0 }
    }

    pub fn next(&mut self, control: &Control) -> u64 {
        self.waited += self.step;
        // What takes very long comes from the real world, if at all.
        let is_real =
            || self.waited > LONG_WAIT || control.job().is_none() || control.has_real_time();
        if self.step == LONGEST_BACKOFF && is_real() {
            control.stand_aside();
            kernel::nap(MILLISECOND);
        }
        let step = self.step;
        self.step = (step + step / 4).min(LONGEST_BACKOFF);
        (control.now() + step).min(self.until)
    }
}

/// Sleeps in real time until `is_over`, and returns false if `deadline` comes first.
fn nap_until(deadline: u64, mut is_over: impl FnMut() -> bool) -> bool {
    let mut nap = NAPS.0;
    while !is_over() {
        let Some(left) = deadline.checked_sub(kernel::real_time(CLOCK_MONOTONIC)) else {
            return false;
        };
        kernel::nap(nap.min(left));
        nap = (nap * 2).min(NAPS.1);
    }
    true
}

impl Control {
    pub(super) fn has_real_time(&self) -> bool {
        self.outside.real_time.get().is_some() || self.outside.has_children()
    }

    pub(super) fn admit_real_time(&self, cause: &'static str) -> Fate {
        self.outside.real_time.set(Some(cause));
        self.note_inexact(cause);
        Fate::Passes
    }

    /// When a wait that begins now would end in real time, if that matters.
    pub(super) fn real_deadline(&self, until: u64) -> Option<u64> {
        (until != NEVER && self.has_real_time())
            .then(|| kernel::real_time(CLOCK_MONOTONIC) + until.saturating_sub(self.now()))
    }

    /// Lets real time pass until `deadline`. Returns whether the wait `is_over` before that.
    pub(super) fn catch_up(
        &self,
        deadline: Option<u64>,
        mut is_over: impl FnMut() -> bool,
    ) -> bool {
        let Some(deadline) = deadline else { return false };
        self.note_inexact(BY_A_CHILD);
        let mut was_over = false;
        nap_until(deadline, || {
            let may_go_on = self.has_real_time();
            was_over = is_over();
            was_over || !may_go_on
        });
        was_over
    }

    /// After `MPI_Finalize` the ranks end one at a time, unless one has to wait.
    pub(super) fn stand_aside(&self) {
        if self.stage.get() == Stage::Finalized && !self.outside.has_stood_aside.replace(true) {
            self.turns.get().into_iter().for_each(|turns| turns.stand_aside());
        }
    }

    /// Waits until `look` says what becomes of the call. At `until` the call is done.
    pub(super) fn await_outside(
        &self,
        name: &'static str,
        mask: u64,
        until: u64,
        may_restart: bool,
        mut look: impl FnMut() -> Option<Fate>,
    ) -> Fate {
        let mut look = || look().or_else(|| self.interruption(mask, may_restart));
        let mut fate = look();
        if fate.is_some() || until <= self.spend(0) {
            self.count_call();
            return fate.unwrap_or(Fate::DONE);
        }
        self.running_got_further();
        let (mut backoff, real) = (Backoff::new(until), self.real_deadline(until));
        let mut is_over = |fate: &mut Option<Fate>| {
            *fate = look();
            fate.is_some()
        };
        if !self.outside.has_lost_patience.get() && self.outside.has_children() {
            // With other threads, it may well be one of those that it waits for.
            let is_alone = self.threads.lively() == 1 || name == FOR_A_CHILD;
            let patience = PATIENCE_WITH_CHILDREN / if is_alone { 1 } else { 20 };
            let deadline =
                (kernel::real_time(CLOCK_MONOTONIC) + patience).min(real.unwrap_or(NEVER));
            if !nap_until(deadline, || !self.outside.has_children() | is_over(&mut fate)) {
                self.outside.has_lost_patience.set(true);
                self.note_inexact(BY_A_CHILD);
            }
        }
        while fate.is_none() {
            if self.now() >= until {
                self.catch_up(real, || is_over(&mut fate));
                break;
            }
            let woken = self.wait(Wait::Call(name), backoff.next(self));
            if is_over(&mut fate) && woken == Woken::ByTime {
                self.note_inexact("the program waited outside MPI for another process");
            }
        }
        fate.unwrap_or(Fate::DONE)
    }

    pub(super) fn await_child(&self, call: Call) -> Fate {
        let place = if call.number == SYS_wait4 { 2 } else { 3 };
        let (how, mut info) = (call.arguments[place], [0_u32; 32]);
        let look = call.with(place, how | WNOHANG as usize);
        let look = || match call.number {
            SYS_wait4 => Some(look.make()).filter(|result| *result != 0).map(Fate::Returns),
            // The first word of the answer is the signal, which is 0 if no child has changed.
            _ => {
                let peek =
                    look.with(2, into(&mut info)).with(3, how | (WNOHANG | WNOWAIT) as usize);
                (peek.make() != 0 || info[0] != 0).then_some(Fate::Passes)
            }
        };
        if how as c_int & WNOHANG == 0 {
            return self.await_outside(FOR_A_CHILD, call.mask, NEVER, true, look);
        } else if self.outside.has_children() {
            self.note_inexact(BY_A_CHILD);
        }
        self.count_call();
        Fate::Passes
    }
}
