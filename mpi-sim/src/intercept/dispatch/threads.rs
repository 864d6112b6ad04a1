//! Who runs. A thread runs until it waits or comes to a point where the seed picks another, and the
//! rank's turn ends once none is ready. Whichever thread ran last serves the job until the next.

use super::kernel;
use super::signals::{SHUT, SignalStack};
use super::{Control, Interceptor, add};
use crate::Pacing;
use crate::rank::turn::{NEVER, Pause};
use fabric_sim::mix;
use std::cell::{Cell, RefCell};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Release};

const POINT_COST: u64 = 100;
/// Threads that never wait for anything but each other still let other ranks run.
const MOST_POINTS_IN_A_TURN: u64 = 1024;
/// Each yield in a row lasts this much longer than the last.
const YIELD_STEP: u64 = 1000;
pub(super) const LONGEST_BACKOFF: u64 = 250_000_000;
const DELAY_DOUBLINGS: u64 = 10;
const PREEMPTIONS_PER_STEP: u64 = 32;
/// So many calls in a row are taken for a loop that polls, and then it yields this often.
const CALLS_BEFORE_YIELDING: u64 = 20_000;
const CALLS_PER_YIELD: u64 = 16;

/// The values of a gate.
pub(super) const CLOSED: u32 = 0;
const OPEN: u32 = 1;
pub(super) const ASKED: u32 = 2;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Wait {
    /// It runs, or is ready to.
    Nothing,
    Mpi(Pause),
    Futex {
        address: usize,
        value: u32,
        bits: u32,
    },
    Sleep,
    /// It will look again whether this call can return.
    Call(&'static str),
    Yield,
    /// Nothing but a store by another can end its loop.
    Spin,
}

/// Why a wait ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Woken {
    ByThread,
    ByTime,
    /// Something has happened that may concern it, such as a signal.
    Stirred,
}

pub(super) struct Thread {
    pub number: u32,
    pub task: Cell<i32>,
    pub gate: AtomicU32,
    pub wait: Cell<Wait>,
    pub until: Cell<u64>,
    woken: Cell<Woken>,
    /// Orders the waiters of a futex.
    pub ticket: Cell<u64>,
    /// Its yields in a row, and how long its last turn of spinning took.
    pub yields: Cell<u64>,
    pub spin_time: Cell<u64>,
    pub stack: SignalStack,
    /// Its answer when it is asked where it is.
    pub place: Cell<Option<String>>,
}

impl Thread {
    /// Ends its wait.
    pub fn wake(&self, woken: Woken) {
        self.wait.set(Wait::Nothing);
        self.woken.set(woken);
    }

    pub fn is_dormant(&self) -> bool {
        matches!(self.wait.get(), Wait::Futex { .. }) && self.until.get() == NEVER
    }

    pub fn set_gate(&self, value: u32) {
        // The thread may have ended, and this be freed, by the time of the call.
        let gate = &raw const self.gate;
        self.gate.store(value, Release);
        kernel::futex_wake(gate);
    }
}

pub(super) struct Threads {
    /// In the order of their creation. No borrow is held across a wait.
    pub all: RefCell<Vec<&'static Thread>>,
    running: Cell<Option<&'static Thread>>,
    /// Its number, which a watcher may want while the heap is protected.
    pub number: Cell<u32>,
    /// The thread that has just handed over for good.
    pub ended: Cell<Option<&'static Thread>>,
    made: Cell<u32>,
    rolls: Cell<u64>,
    preemptions: Cell<u64>,
    points: Cell<u64>,
    calls: Cell<u64>,
}

impl Threads {
    pub const fn new() -> Self {
        Self {
            all: RefCell::new(Vec::new()),
            running: Cell::new(None),
            number: Cell::new(0),
            ended: Cell::new(None),
            made: Cell::new(0),
            rolls: Cell::new(0),
            preemptions: Cell::new(0),
            points: Cell::new(0),
            calls: Cell::new(0),
        }
    }

    /// A thread that is ready, and that lives until `Control::bury`. The first is the running one.
    pub fn make(&self, task: i32) -> Option<&'static Thread> {
        let thread = Box::leak(Box::new(Thread {
            stack: SignalStack::new()?,
            number: self.made.replace(self.made.get() + 1),
            task: Cell::new(task),
            gate: AtomicU32::new(CLOSED),
            wait: Cell::new(Wait::Nothing),
            until: Cell::new(NEVER),
            woken: Cell::new(Woken::ByTime),
            ticket: Cell::new(0),
            yields: Cell::new(0),
            spin_time: Cell::new(0),
            place: Cell::new(None),
        }));
        self.all.borrow_mut().push(thread);
        self.running.set(self.running.get().or(Some(thread)));
        Some(thread)
    }

    pub fn running(&self) -> &'static Thread {
        self.running.get().expect("the first thread is made before anything is trapped")
    }

    pub fn count(&self) -> usize {
        self.all.borrow().len()
    }

    pub fn lively(&self) -> u32 {
        self.all.borrow().iter().filter(|thread| !thread.is_dormant()).count() as u32
    }

    pub fn with_task(&self, task: u32) -> Option<&'static Thread> {
        self.all.borrow().iter().copied().find(|thread| thread.task.get() as u32 == task)
    }

    /// What came before `MPI_Init` must not sway the seed's choices.
    pub fn restart(&self) {
        [&self.rolls, &self.preemptions, &self.points, &self.calls].iter().for_each(|it| it.set(0));
    }

    /// The running thread has done more than poll.
    pub fn note_progress(&self) {
        self.calls.set(0);
    }

    /// Has the threads that wait outside MPI, for something that `is_concerned`, look again.
    pub fn stir(&self, is_concerned: impl Fn(Wait) -> bool) {
        for thread in self.all.borrow().iter() {
            let wait = thread.wait.get();
            if !matches!(wait, Wait::Nothing | Wait::Mpi(_)) && is_concerned(wait) {
                thread.wake(Woken::Stirred);
            }
        }
    }
}

impl Control {
    /// A number below `bound`, which is 0 if the schedule is calm.
    pub(super) fn roll(&self, bound: u64) -> u64 {
        let place = [self.terms.get().rank.into(), add(&self.threads.rolls, 1)];
        self.pacing().map_or(0, |pacing| mix(pacing.key.into(), place) % bound)
    }

    /// Unless it is calm.
    fn pacing(&self) -> Option<Pacing> {
        self.terms.get().pacing.filter(|pacing| pacing.yields > 0)
    }

    /// How long a thread that is overtaken stays behind. Threads stay away as ranks do, but briefly.
    fn delay(&self) -> u64 {
        let odds = self.pacing().map_or(0, |pacing| pacing.computes.into());
        if odds > 0 && self.roll(odds) == 0 { YIELD_STEP << self.roll(DELAY_DOUBLINGS) } else { 0 }
    }

    pub(super) fn pause_in_mpi(&self, pause: Pause) {
        self.running_got_further();
        let job = self.job();
        match (job, pause) {
            (Some(job), Pause::Fails { .. }) => return job.await_turn(pause, false),
            // Most ranks have one thread, which takes the next turn with no more ado.
            (Some(job), _) if self.threads.count() == 1 && self.clocks.alarm() == NEVER => {
                self.threads.points.set(0);
                job.await_turn(pause, false);
                if matches!(pause, Pause::Listens { .. }) || pause.is_over(job.now()) {
                    return;
                }
            }
            _ => {}
        }
        let mask = kernel::swap_mask(SHUT);
        self.wait(if job.is_some() { Wait::Mpi(pause) } else { Wait::Yield }, self.now());
        kernel::swap_mask(mask);
    }

    pub(super) fn running_got_further(&self) {
        self.threads.running().yields.set(0);
        self.clocks.forgive_readings();
    }

    /// Lets others run until the running thread is woken, or `until`. Its signals must be blocked.
    pub(super) fn wait(&self, wait: Wait, until: u64) -> Woken {
        let (me, watched) = (self.threads.running(), self.watched.take());
        me.wait.set(wait);
        me.until.set(until);
        self.run_until_picked(me);
        let woken = me.woken.get();
        self.tell_of_switch();
        watched.into_iter().for_each(|(number, arguments)| self.begin_watched(number, arguments));
        woken
    }

    fn tell_of_switch(&self) {
        self.watcher.get().into_iter().for_each(|it| it.switch(self.threads.number.get()));
    }

    /// For a thread that is new, or newly adopted. Returns when it is first picked.
    pub(super) fn enter(&'static self, me: &Thread) {
        self.park(me);
        kernel::trap_this_thread(&self.traps);
        self.tell_of_switch();
        self.set_trapping(true);
    }

    fn run_until_picked(&self, me: &'static Thread) {
        loop {
            match self.pick(me) {
                Some(next) if next.number == me.number => return,
                Some(next) => self.hand_over(next),
                None => {
                    self.end_turn();
                    continue;
                }
            }
            self.park(me);
            if me.wait.get() == Wait::Nothing {
                return;
            }
        }
    }

    /// A calm schedule goes round the threads that are ready.
    pub(super) fn pick(&self, me: &Thread) -> Option<&'static Thread> {
        let all = self.threads.all.borrow();
        let (before, after) = all.split_at(all.partition_point(|it| it.number <= me.number));
        let mut ready = after.iter().chain(before).filter(|it| it.wait.get() == Wait::Nothing);
        // It comes last, and is ready only if it wants to be overtaken.
        let is_ready = me.wait.get() == Wait::Nothing
            && before.last().is_some_and(|it| it.number == me.number);
        match ready.clone().count() as u64 - u64::from(is_ready) {
            0 | 1 => ready.next().copied(),
            count => ready.nth(self.roll(count) as usize).copied(),
        }
    }

    /// The caller must not touch the control again until it has been parked.
    pub(super) fn hand_over(&self, next: &'static Thread) {
        self.threads.running.set(Some(next));
        self.threads.number.set(next.number);
        next.set_gate(OPEN);
    }

    /// Returns once `me` is the running thread.
    pub(super) fn park(&self, me: &Thread) {
        loop {
            match me.gate.load(Acquire) {
                OPEN => break,
                ASKED => self.tell_place(me),
                _ => kernel::futex_wait(&me.gate, CLOSED),
            }
        }
        me.gate.store(CLOSED, Release);
        add(&self.activity, 1);
        self.threads.ended.take().into_iter().for_each(|thread| self.bury(thread));
    }

    /// No thread is ready, so time passes.
    fn end_turn(&self) {
        self.threads.points.set(0);
        let at = |until| match self.job() {
            Some(_) => Pause::Computes { until: self.clocks.in_job(until) },
            None => Pause::Computes { until },
        };
        let (mut pause, mut is_outside) = (at(self.clocks.alarm()), self.clocks.alarm() != NEVER);
        for thread in self.threads.all.borrow().iter().filter(|thread| !thread.is_dormant()) {
            let wait = thread.wait.get();
            is_outside |= !matches!(wait, Wait::Mpi(_) | Wait::Spin);
            pause = pause.with(match wait {
                Wait::Mpi(pause) if self.job().is_some() => pause,
                _ => at(thread.until.get()),
            });
        }
        if self.threads.lively() == 0 && self.clocks.alarm() == NEVER {
            self.report_deadlock();
        }
        match (self.job(), pause) {
            (Some(job), _) => {
                job.await_turn(pause, is_outside);
                if self.threads.lively() > 1 {
                    job.progress_while_busy();
                }
            }
            (None, Pause::Computes { until }) => self.clocks.skip_to(until),
            (None, _) => {}
        }
        let now = self.now();
        for thread in self.threads.all.borrow().iter() {
            let is_due = match thread.wait.get() {
                Wait::Mpi(pause) => self.job().is_none() || pause.is_over(self.clocks.in_job(now)),
                _ => thread.until.get() <= now,
            };
            if is_due && thread.wait.get() != Wait::Nothing {
                thread.wake(Woken::ByTime);
            }
        }
        self.ring_alarm(now);
    }

    /// The running thread has nothing to do until another has done something.
    pub(super) fn give_way(&self) {
        let time = add(&self.threads.running().yields, YIELD_STEP).min(LONGEST_BACKOFF);
        self.wait(Wait::Yield, self.now() + time);
    }

    /// Counts a system call that may be part of a loop that polls, as for a file.
    pub(super) fn count_call(&self) {
        let calls = add(&self.threads.calls, 1);
        if calls >= CALLS_BEFORE_YIELDING && calls.is_multiple_of(CALLS_PER_YIELD) {
            self.stand_aside();
            self.give_way();
        }
    }

    /// A point at which another thread could overtake the running one. It is `likely` to where the
    /// running one has just let it go on. Its signals may be open.
    pub(super) fn point(&self, is_likely: bool) {
        let threads = &self.threads;
        add(&self.activity, 1);
        let is_turn_over = add(&threads.points, 1) >= MOST_POINTS_IN_A_TURN;
        // Switches thin out, or a program that takes millions of locks would be little else.
        let odds = self.pacing().map(|pacing| 1 + u64::from(pacing.yields.ilog2().max(1)));
        let odds = odds.map(|odds| odds * (1 + threads.preemptions.get() / PREEMPTIONS_PER_STEP));
        let switches = threads.count() > 1
            && if is_likely {
                self.roll(2) == 0
            } else {
                odds.is_some_and(|it| self.roll(it) == 0)
            };
        if !is_turn_over && !switches {
            return;
        }
        let mask = kernel::swap_mask(SHUT);
        self.spend(POINT_COST);
        if is_turn_over {
            self.give_way();
        } else {
            add(&threads.preemptions, !is_likely as u64);
            match self.delay() {
                0 => self.wait(Wait::Nothing, NEVER),
                delay => self.wait(Wait::Yield, self.now() + delay),
            };
        }
        kernel::swap_mask(mask);
    }
}
