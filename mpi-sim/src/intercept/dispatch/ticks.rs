//! The timer that looks at a thread which has done nothing in Keel's sight for a while. It may be
//! spinning, blocked in a call that is not imitated, or just computing.

use super::calls::{Call, handle};
use super::clocks::{SECOND, split};
use super::kernel::{self, Context, from, into};
use super::signals::{SHUT, bit};
use super::threads::{LONGEST_BACKOFF, Wait};
use super::{Control, Interceptor};
use crate::intercept::LOOK;
use libc::{CLOCK_MONOTONIC, CLOCK_PROCESS_CPUTIME_ID, SIGSYS, c_int};
use std::cell::Cell;

/// The time to the next look: at first, once the program is known to spin, and at most.
const INTERVAL: u64 = 2_000_000;
const INTERVAL_WITH_SPINS: u64 = 100_000;
const LONGEST_INTERVAL: u64 = 100_000_000;
/// How long a thread may compute before others run: alone in its rank, and among threads. It is
/// processor time, so a loaded machine brings it no nearer.
const LONGEST_COMPUTATION: u64 = 20 * SECOND;
const LONGEST_COMPUTATION_WITH_THREADS: u64 = 5 * SECOND;
const LONGEST_COMPUTATION_IN_A_DEBUGGER: u64 = SECOND;
const LONGEST_BLOCKED_CALL: u64 = 2 * SECOND;
/// The same for both, once that has happened.
const SLICE: u64 = 20_000_000;

pub(super) struct Ticks {
    timer: Cell<Option<c_int>>,
    interval: Cell<u64>,
    /// The last tick found Keel at work, so the next is set when the program runs again.
    is_due: Cell<bool>,
    is_suspended: Cell<bool>,
    pub is_debugged: Cell<bool>,
    pub has_seen_spins: Cell<bool>,
    has_sliced: Cell<bool>,
    /// The activity at the last tick, and the real and processor time at which it was first seen.
    seen: Cell<(u64, u64, u64)>,
}

impl Ticks {
    pub const fn new() -> Self {
        Self {
            timer: Cell::new(None),
            interval: Cell::new(INTERVAL),
            is_due: Cell::new(false),
            is_suspended: Cell::new(false),
            is_debugged: Cell::new(false),
            has_seen_spins: Cell::new(false),
            has_sliced: Cell::new(false),
            seen: Cell::new((u64::MAX, 0, 0)),
        }
    }

    /// The signal is the process's, so it goes to the one thread that is not parked, and never
    /// takes the place of a trapped call's.
    pub fn start(&self) {
        if self.timer.get().is_none() {
            let mut timer: c_int = 0;
            // SAFETY: zeros are a valid `sigevent`, and the kernel's timer id is an `int`.
            let result = unsafe {
                let mut event: libc::sigevent = std::mem::zeroed();
                (event.sigev_notify, event.sigev_signo) = (libc::SIGEV_SIGNAL, SIGSYS);
                let arguments = [CLOCK_MONOTONIC as usize, from(&event), into(&mut timer)];
                kernel::syscall(libc::SYS_timer_create, arguments)
            };
            self.timer.set((result == 0).then_some(timer));
            self.is_due.set(true);
        }
    }

    /// In a child, which has no timer.
    pub fn forget(&self) {
        self.timer.set(None);
    }

    fn set(&self, time: u64) {
        if let Some(timer) = self.timer.get() {
            let setting = [[0; 2], split(time, 1)];
            // SAFETY: that is the layout of an `itimerspec`.
            unsafe {
                kernel::syscall(libc::SYS_timer_settime, [timer as usize, 0, from(&setting)])
            };
        }
    }

    /// The program is about to run.
    pub fn resume(&self) {
        if self.is_due.get() && !self.is_suspended.get() {
            self.is_due.set(false);
            self.set(self.interval.get());
        }
    }

    /// Asks for another tick. One that is `soon` starts the intervals afresh.
    pub fn again(&self, soon: bool) {
        let least = if self.has_seen_spins.get() { INTERVAL_WITH_SPINS } else { INTERVAL };
        let least = if self.is_debugged.get() { LONGEST_INTERVAL } else { least };
        self.interval.set(if soon { least } else { LONGEST_INTERVAL.min(self.interval.get() * 2) });
        self.is_due.set(true);
    }

    pub fn again_as_before(&self) {
        self.is_due.set(true);
    }

    pub fn interval(&self) -> u64 {
        self.interval.get()
    }

    /// A tick would kill the program that takes this one's place.
    pub fn suspend(&self) {
        self.is_suspended.set(true);
        self.set(0);
    }

    pub fn end_suspension(&self) -> bool {
        let was_suspended = self.is_suspended.replace(false);
        self.is_due.set(self.is_due.get() || was_suspended);
        was_suspended
    }

    /// The processor time that the running thread has used out of Keel's sight, at least.
    pub fn computed(&self, activity: u64) -> u64 {
        let (seen, _, since) = self.seen.get();
        if seen == activity {
            kernel::real_time(CLOCK_PROCESS_CPUTIME_ID).saturating_sub(since)
        } else {
            0
        }
    }
}

impl Control {
    pub(super) fn on_tick(&self, context: &mut Context) {
        if !handle(LOOK, context, Self::look) {
            self.ticks.again(true);
        }
    }

    fn look(&self, context: &mut Context) {
        let (ticks, activity) = (&self.ticks, self.activity.get());
        let is_blocked = context.restart_passed_call();
        let (seen, since, _) = ticks.seen.get();
        let now = kernel::real_time(CLOCK_MONOTONIC);
        if self.probe.is_on() || ticks.is_suspended.get() {
            return;
        } else if seen != activity {
            ticks.seen.set((activity, now, kernel::real_time(CLOCK_PROCESS_CPUTIME_ID)));
            return ticks.again(true);
        }
        ticks.again(false);
        if self.is_keels() {
            return;
        } else if is_blocked {
            if now - since > if ticks.has_sliced.get() { SLICE } else { LONGEST_BLOCKED_CALL } {
                self.note_inexact("a thread was blocked in a system call that is not simulated");
                self.stand_aside();
                self.end_slice(Wait::Call("a system call"), LONGEST_BACKOFF);
            }
            return;
        }
        let longest = match (ticks.has_sliced.get(), self.threads.lively()) {
            (true, 1) => SECOND,
            (true, _) => SLICE,
            _ if ticks.is_debugged.get() => LONGEST_COMPUTATION_IN_A_DEBUGGER,
            (_, 1) if self.clocks.alarm() == u64::MAX => LONGEST_COMPUTATION,
            _ => LONGEST_COMPUTATION_WITH_THREADS,
        };
        let computed = ticks.computed(activity);
        if computed <= longest {
            self.begin_probe(context);
        } else if self.objects.may_stop_at(context.get(libc::REG_RIP)) {
            self.note_inexact("a thread computed for so long that it had to let others run");
            self.end_slice(Wait::Yield, computed);
        } else {
            ticks.again(true);
        }
    }

    fn end_slice(&self, wait: Wait, time: u64) {
        self.ticks.has_sliced.set(true);
        self.wait(wait, self.now() + time);
        super::add(&self.activity, 1);
        self.ticks.again(true);
    }

    /// Makes a call within the handler. If it blocks, a tick still lets others run.
    pub(super) fn make_under_ticks(&self, call: Call) -> isize {
        self.set_trapping(true);
        kernel::swap_mask(SHUT & !bit(SIGSYS));
        let result = call.make();
        kernel::swap_mask(SHUT);
        self.set_trapping(false);
        result
    }
}
