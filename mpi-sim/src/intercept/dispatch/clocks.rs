//! The program's clocks, sleeps and alarm. All run on the rank's virtual time.

use super::calls::{Call, Fate};
use super::kernel::{self, Context, give, given};
use super::threads::Wait;
use super::{Control, Stage, add};
use crate::rank::turn::NEVER;
use libc::*;
use std::cell::Cell;

pub(super) const SECOND: u64 = 1_000_000_000;
const MICROSECOND: u64 = 1000;
const CLOCK_TICK: u64 = SECOND / 100;
/// When a process starts: at 2025-01-01 00:00 UTC, on a host that has been up for an hour.
const START: [u64; 2] = [1_735_689_600 * SECOND, 3600 * SECOND];
/// A wait that is longer than this, 30 years, has no limit.
const LONGEST_WAIT: u64 = 1_000_000_000 * SECOND;
/// Each reading in a row costs so much more than the last, so a loop that only watches the clock
/// sees it run ever faster.
const READING_STEP: u64 = 50;
const DEAREST_READING: u64 = 1_000_000;
/// Outside the job the ranks run side by side, and a sleep may be meant to let another act. So the
/// first few there take a little real time.
const COURTESY: u64 = 10_000_000;
const COURTESIES: u64 = 20;

pub(super) struct Clocks {
    /// What the calendar and the monotonic clock showed when the process started.
    start: Cell<[u64; 2]>,
    /// How long the process ran before its job's time began.
    head_start: Cell<u64>,
    /// The time, outside the job.
    own: Cell<u64>,
    reading_cost: Cell<u64>,
    /// The time spent on readings in a row: by now, and when others last ran.
    watched: Cell<u64>,
    at_last_yield: Cell<u64>,
    time_stamps: Cell<u64>,
    courtesies: Cell<u64>,
    /// When `SIGALRM` is next due, and its period.
    alarm: Cell<(u64, u64)>,
}

/// The nanoseconds of a `timespec`, if it is valid. A null one is for ever.
pub(super) fn duration(address: usize) -> Option<u64> {
    given(address).map_or(Some(NEVER), |time| nanoseconds(time, 1))
}

/// The same for a pair of seconds and `unit`s.
pub(super) fn nanoseconds([seconds, part]: [i64; 2], unit: u64) -> Option<u64> {
    let part = u64::try_from(part).ok().filter(|part| *part < SECOND / unit)?;
    Some(u64::try_from(seconds).ok()?.saturating_mul(SECOND).saturating_add(part * unit))
}

pub(super) fn split(time: u64, unit: u64) -> [u64; 2] {
    [time / SECOND, time % SECOND / unit]
}

impl Clocks {
    pub const fn new() -> Self {
        Self {
            start: Cell::new(START),
            head_start: Cell::new(0),
            own: Cell::new(0),
            reading_cost: Cell::new(0),
            watched: Cell::new(0),
            at_last_yield: Cell::new(0),
            time_stamps: Cell::new(0),
            courtesies: Cell::new(0),
            alarm: Cell::new((NEVER, 0)),
        }
    }

    /// For a program that has seen the real clocks, which must not seem to jump.
    pub fn start_from_real_time(&self) {
        self.start.set([CLOCK_REALTIME, CLOCK_MONOTONIC].map(kernel::real_time));
    }

    pub fn begin_job(&self) {
        self.head_start.set(self.own.get());
        self.forgive_readings();
    }

    pub fn end_job(&self, now: u64) {
        self.own.set(self.head_start.get() + now);
    }

    pub fn skip_to(&self, time: u64) {
        self.own.set(self.own.get().max(time));
    }

    pub fn forgive_readings(&self) {
        self.reading_cost.set(0);
        self.watched.set(0);
        self.at_last_yield.set(0);
    }

    pub fn alarm(&self) -> u64 {
        self.alarm.get().0
    }

    /// A time of the process's as the job counts it.
    pub fn in_job(&self, time: u64) -> u64 {
        if time == NEVER { NEVER } else { time.saturating_sub(self.head_start.get()) }
    }

    /// What `clock` showed when the process started. Processor time counts from 0.
    fn start_of(&self, clock: clockid_t) -> u64 {
        match clock {
            CLOCK_REALTIME | CLOCK_REALTIME_COARSE | CLOCK_REALTIME_ALARM | CLOCK_TAI => {
                self.start.get()[0]
            }
            ..0 | CLOCK_PROCESS_CPUTIME_ID | CLOCK_THREAD_CPUTIME_ID => 0,
            _ => self.start.get()[1],
        }
    }
}

impl Control {
    /// The virtual time since the process started.
    pub(super) fn now(&self) -> u64 {
        let clocks = &self.clocks;
        self.job().map_or(clocks.own.get(), |job| clocks.head_start.get() + job.now())
    }

    /// Returns the time that the program then sees. `MPI_Wtime` may have put it ahead of `now`.
    pub(super) fn spend(&self, time: u64) -> u64 {
        match self.job() {
            Some(job) => self.clocks.head_start.get() + job.spend(time),
            None => add(&self.clocks.own, time),
        }
    }

    pub(super) fn deadline_in(&self, time: u64) -> u64 {
        if time > LONGEST_WAIT { NEVER } else { self.spend(0) + time }
    }

    pub(super) fn deadline_at(&self, clock: clockid_t, time: u64) -> u64 {
        let time = time.saturating_sub(self.clocks.start_of(clock));
        if time > LONGEST_WAIT { NEVER } else { time }
    }

    fn reading(&self) -> u64 {
        let cost = add(&self.clocks.reading_cost, READING_STEP).min(DEAREST_READING);
        // Others run ever more seldom meanwhile, or a loop that times each step would be all turns.
        let (watched, at_last_yield) =
            (add(&self.clocks.watched, cost), &self.clocks.at_last_yield);
        if watched > at_last_yield.get() + DEAREST_READING.max(watched / 8) {
            at_last_yield.set(watched);
            self.wait(Wait::Yield, self.now());
        }
        self.spend(cost)
    }

    pub(super) fn read_clock(&self, call: Call) -> Fate {
        let [first, second, ..] = call.arguments;
        // The kernel checks the arguments, and fills in whatever is no time.
        let result = call.make();
        if result < 0 {
            return Fate::Returns(result);
        }
        let used = self.reading();
        let on = |clock| self.clocks.start_of(clock) + used;
        match call.number {
            SYS_clock_gettime => give(second, split(on(first as clockid_t), 1)),
            SYS_gettimeofday => give(first, split(on(CLOCK_REALTIME), MICROSECOND)),
            SYS_getrusage if first as c_int == RUSAGE_CHILDREN => give(second, [0_u64; 4]),
            SYS_getrusage => give(second, [split(used, MICROSECOND), [0; 2]]),
            SYS_times => {
                give(first, [used / CLOCK_TICK, 0, 0, 0]);
                return Fate::Returns((on(CLOCK_MONOTONIC) / CLOCK_TICK) as isize);
            }
            _ => {
                give(first, on(CLOCK_REALTIME) / SECOND);
                return Fate::Returns((on(CLOCK_REALTIME) / SECOND) as isize);
            }
        }
        Fate::DONE
    }

    /// Carries out the `rdtsc` or `rdtscp` that has faulted, if one has. They are not trapped in
    /// every run, so they run ahead by themselves and cost the rank no time.
    pub(super) fn read_time_stamp(&self, context: &mut Context, is_programs: bool) -> bool {
        let at = context.get(REG_RIP);
        let is = |code: &[u8]| (0..).zip(code).all(|(n, byte)| given(at + n) == Some(*byte));
        let Some(code) = [&[0x0f, 0x31][..], &[0x0f, 0x01, 0xf9]].into_iter().find(|it| is(it))
        else {
            return false;
        };
        let ahead = &self.clocks.time_stamps;
        let ahead = add(ahead, (ahead.get() / 64).clamp(READING_STEP, DEAREST_READING));
        let stamp = self.clocks.start_of(CLOCK_MONOTONIC) + ahead;
        let stamp =
            (stamp + if is_programs && !self.is_keels() { self.spend(0) } else { 0 }) as usize;
        context.set(REG_RAX, stamp & 0xffff_ffff);
        context.set(REG_RDX, stamp >> 32);
        if code.len() == 3 {
            context.set(REG_RCX, 0);
        }
        context.set(REG_RIP, at + code.len());
        true
    }

    pub(super) fn nanosleep(&self, call: Call) -> Fate {
        let [clock, flags, time, left] = match (call.number, call.arguments) {
            (SYS_nanosleep, [time, left, ..]) => [CLOCK_MONOTONIC as usize, 0, time, left],
            (_, [clock, flags, time, left, ..]) => [clock, flags, time, left],
        };
        let Some(time) = duration(time).filter(|_| time != 0) else { return Fate::Passes };
        let is_absolute = flags as c_int & TIMER_ABSTIME != 0;
        let until =
            if is_absolute { self.deadline_at(clock as _, time) } else { self.deadline_in(time) };
        let fate = self.sleep(call.mask, until);
        if fate != Fate::DONE && !is_absolute {
            give(left, split(until.saturating_sub(self.now()).min(time), 1));
        }
        fate
    }

    pub(super) fn sleep(&self, mask: u64, until: u64) -> Fate {
        if until == NEVER {
            return self.await_outside("a sleep", mask, NEVER, false, || None);
        } else if until <= self.spend(0) {
            self.give_way();
            return Fate::DONE;
        }
        self.running_got_further();
        let real = self.real_deadline(until);
        if self.stage.get() != Stage::InJob && add(&self.clocks.courtesies, 1) <= COURTESIES {
            self.stand_aside();
            kernel::nap((until - self.now()).min(COURTESY));
        }
        while self.now() < until {
            if let Some(fate) = self.interruption(mask, false) {
                return fate;
            }
            self.wait(Wait::Sleep, until);
        }
        self.catch_up(real, || self.interruption(mask, false).is_some());
        Fate::DONE
    }

    /// An alarm that nothing handles is there to end a hang, and stays real: no fault of the
    /// schedule's should set it off.
    pub(super) fn set_alarm(&self, call: Call) -> Fate {
        let [first, second, third, ..] = call.arguments;
        let is_alarm = call.number == SYS_alarm;
        if !is_alarm && first != ITIMER_REAL as usize {
            if call.number == SYS_setitimer {
                self.note_inexact("the program set a timer that counts processor time");
            }
            return Fate::Passes;
        }
        let (due, period) = self.clocks.alarm.get();
        let left = if due == NEVER { 0 } else { due.saturating_sub(self.now()).max(MICROSECOND) };
        let old = [period, left].map(|time| split(time, MICROSECOND));
        let new = match call.number {
            SYS_getitimer if due == NEVER => return Fate::Passes,
            SYS_getitimer => {
                give(second, old);
                return Fate::DONE;
            }
            SYS_alarm => [[0, 0], [first as u32 as i64, 0]],
            _ => given(second).unwrap_or_default(),
        };
        let [Some(period), Some(time)] = new.map(|time| nanoseconds(time, MICROSECOND)) else {
            return Fate::Passes;
        };
        let is_virtual = time > 0 && self.is_handled(SIGALRM, call.mask);
        self.clocks.alarm.set((if is_virtual { self.deadline_in(time) } else { NEVER }, period));
        if is_virtual {
            self.ticks.start();
        }
        let none = [0_u64; 4];
        let real = match (is_virtual, is_alarm) {
            (false, _) => call.make(),
            (true, true) => call.with(0, 0).make(),
            (true, false) => call.with(1, kernel::from(&none)).make(),
        };
        match (due, is_alarm) {
            (NEVER, _) => Fate::Returns(real),
            (_, true) => Fate::Returns(left.div_ceil(SECOND) as isize),
            (_, false) => {
                give(third, old);
                Fate::DONE
            }
        }
    }

    pub(super) fn ring_alarm(&self, now: u64) {
        let (due, period) = self.clocks.alarm.get();
        if due <= now {
            self.clocks.alarm.set((if period == 0 { NEVER } else { now + period }, period));
            // SAFETY: the program asked for the signal.
            unsafe { kernel::syscall(SYS_kill, [kernel::process_id(), SIGALRM as usize]) };
            self.threads.stir(|_| true);
        }
    }
}
