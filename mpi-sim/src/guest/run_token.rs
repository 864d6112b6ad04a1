//! Shares a rank's turns among its threads. Only the one with the run token gets into MPI, and it
//! keeps the token outside, until it next pauses.

use super::Guest;
use super::tasks::{self, Task};
use crate::rank::turn::Pause;
use crate::rank::{Executor, SimRank};
use mpi_runtime::variables::{Question, Variable};
use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Condvar, MutexGuard, PoisonError};
use std::time::Duration;

/// Holds the run token while the rank has no turn, or the watchdog passes it on.
pub(super) const NOBODY: Task = 0;
/// How often threads outside MPI are looked at while another waits for them.
pub(super) const LOOK_EVERY_WITH_THREADS: Duration = Duration::from_micros(50);
/// How many looks a turn's end waits for the other threads to come to MPI or fall asleep.
const LOOKS_TO_SETTLE: u32 = 40;
/// While threads are outside, turns come at virtual times that keep doubling. In the end this
/// much real time stands for each.
const WAIT_FOR_OUTSIDERS: Duration = Duration::from_millis(1);
const VIRTUAL_WAITS: (u64, u64) = (10_000, 20_000_000);
/// After so much virtual time without progress, threads that sleep outside MPI are looked for. For
/// a lone thread it is longer than faults last, so that idle thread pools leave a run exact.
const LONG_WAIT: u64 = 60_000_000_000;
const LONG_WAIT_WITH_THREADS: u64 = 50_000_000;
/// The progress thread runs for several threads until traffic stops this long, or for these turns.
const LULL: u64 = 1_000_000;
const MOST_TURNS_OF_PROGRESS: u32 = 1024;
const IMMEDIATELY: Pause = Pause::Listens { until: 0 };

#[derive(Default)]
pub(super) struct RunToken {
    pub holder: Task,
    /// The holder has been given the token, and has yet to wake. It is no longer among the parked.
    pub is_waking: bool,
    /// The threads that wait for the run token, in the order of their creation.
    pub parked: BTreeMap<Task, Pause>,
    /// Those that have yet to get it in this turn.
    round: VecDeque<Task>,
    /// Counts the calls and pauses of whoever holds it.
    pub activity: u64,
    /// The first thread to use MPI, until there is a second.
    pub only_thread: Option<Task>,
    pub watchdog: Option<Task>,
    virtual_wait: u64,
    pub has_left: bool,
}

impl RunToken {
    pub fn new() -> Self {
        let (holder, virtual_wait) = (tasks::me(), VIRTUAL_WAITS.0);
        Self { holder, only_thread: Some(holder), virtual_wait, ..Self::default() }
    }

    /// The program's threads that are outside MPI.
    fn outsiders(&self) -> impl Iterator<Item = Task> {
        let is_outside = |task: &Task| {
            *task != tasks::me() && Some(*task) != self.watchdog && !self.parked.contains_key(task)
        };
        tasks::all().into_iter().filter(is_outside)
    }
}

pub(super) type Held<'a> = MutexGuard<'a, RunToken>;

pub(super) fn wait_at_most<'a>(signal: &Condvar, token: Held<'a>, time: Duration) -> Held<'a> {
    signal.wait_timeout(token, time).unwrap_or_else(PoisonError::into_inner).0
}

impl Guest {
    pub(super) fn token(&self) -> Held<'_> {
        self.token.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns once the calling thread has the run token. With a `pause` it first gives it up.
    fn take_token(&self, pause: Option<Pause>) {
        // The order of turns must not hide the program's races, so it is told nothing of them.
        mpi_runtime::hidden_from_tsan(|| self.await_token(pause));
    }

    fn await_token(&self, pause: Option<Pause>) {
        let (mut token, me) = (self.token(), tasks::me());
        let holds = token.holder == me;
        token.activity += holds as u64;
        if token.has_left || holds && pause.is_none() {
            return;
        }
        let pause = pause.unwrap_or(Pause::Computes { until: 0 });
        if holds && token.only_thread == Some(me) && !self.thread_multiple.load(Relaxed) {
            // Most ranks have one thread, which takes the next turn without passing it.
            token.holder = NOBODY;
            drop(token);
            self.await_turn(pause);
            token = self.token();
            if token.parked.is_empty() && pause.is_over(self.sim_rank.now()) {
                token.holder = me;
                return;
            }
            token.parked.insert(me, pause);
            let (token_after, progress_pause) = self.begin_round(token, IMMEDIATELY);
            token = self.pass_token_after(token_after, progress_pause);
        } else if holds {
            token.parked.insert(me, pause);
            token = self.pass_token(token);
        } else {
            token.parked.insert(me, pause);
            if token.only_thread.take_if(|only| *only != me).is_some() {
                self.sim_rank.end_turn_at_each_poll();
            }
            token.virtual_wait = VIRTUAL_WAITS.0;
            self.arrived.notify_all();
        }
        let woken = self.passed.wait_while(token, |token| token.holder != me && !token.has_left);
        woken.unwrap_or_else(PoisonError::into_inner).is_waking = false;
    }

    /// Hands the token on, through as many turns of the rank as it takes for a thread to want it.
    pub(super) fn pass_token<'a>(&'a self, mut token: Held<'a>) -> Held<'a> {
        token.holder = NOBODY;
        self.pass_token_after(token, IMMEDIATELY)
    }

    /// `progress_pause` is how the progress thread would pause.
    fn pass_token_after<'a>(&'a self, mut token: Held<'a>, mut progress_pause: Pause) -> Held<'a> {
        loop {
            if let Some(next) = token.round.pop_front() {
                token.parked.remove(&next);
                (token.holder, token.is_waking) = (next, true);
                if next != tasks::me() {
                    self.passed.notify_all();
                }
                if !token.parked.is_empty() {
                    self.arrived.notify_all();
                }
                return token;
            }
            let pause;
            (token, pause) = self.pause_of_all(token, progress_pause);
            let is_shared = token.only_thread.is_none();
            drop(token);
            self.await_turn(pause);
            if is_shared {
                self.progress_while_busy();
            }
            (token, progress_pause) = self.begin_round(self.token(), progress_pause);
        }
    }

    /// Lines up the threads of a new turn. If there are none, the progress thread takes it.
    fn begin_round<'a>(
        &'a self,
        mut token: Held<'a>,
        mut progress_pause: Pause,
    ) -> (Held<'a>, Pause) {
        let now = self.sim_rank.now();
        let mut round = std::mem::take(&mut token.round);
        round.extend(token.parked.iter().filter(|it| it.1.is_over(now)).map(|it| it.0));
        match round.len() {
            0 => {
                drop(token);
                progress_pause = SimRank::progress(self.process());
                token = self.token();
            }
            threads => round.rotate_left(self.sim_rank.first_thread(threads)),
        }
        token.round = round;
        (token, progress_pause)
    }

    /// A change of threads costs many times a turn, so a large message moves without any.
    pub(super) fn progress_while_busy(&self) {
        let progress = || SimRank::progress(self.process());
        for _ in 0..MOST_TURNS_OF_PROGRESS {
            let mut pause = progress();
            if pause != IMMEDIATELY {
                return;
            }
            while pause == IMMEDIATELY {
                pause = progress();
            }
            self.await_turn(pause.with(Pause::Listens { until: self.sim_rank.now() + LULL }));
        }
    }

    fn pause_of_all<'a>(&'a self, mut token: Held<'a>, progress_pause: Pause) -> (Held<'a>, Pause) {
        let is_shared = token.only_thread.is_none();
        let mut has_outsiders = false;
        for _ in 0..if is_shared { LOOKS_TO_SETTLE } else { 0 } {
            has_outsiders = token.outsiders().any(tasks::is_running);
            if !has_outsiders {
                break;
            }
            token = wait_at_most(&self.arrived, token, LOOK_EVERY_WITH_THREADS);
        }
        let long_wait = if is_shared { LONG_WAIT_WITH_THREADS } else { LONG_WAIT };
        if (is_shared || self.thread_multiple.load(Relaxed))
            && self.sim_rank.time_without_progress() > long_wait
        {
            has_outsiders = has_outsiders || !token.outsiders().all(tasks::is_dormant);
        }
        let together = |token: &RunToken| token.parked.values().copied().reduce(Pause::with);
        if !has_outsiders && let Some(pause) = together(&token) {
            return (token, pause);
        }
        let until = self.sim_rank.now() + token.virtual_wait;
        token.virtual_wait = (token.virtual_wait * 2).min(VIRTUAL_WAITS.1);
        let pause = |token: &RunToken| {
            together(token).unwrap_or(progress_pause).with(Pause::Listens { until })
        };
        if token.virtual_wait == VIRTUAL_WAITS.1 && pause(&token) == (Pause::Listens { until }) {
            token = wait_at_most(&self.arrived, token, WAIT_FOR_OUTSIDERS);
        }
        self.sim_rank.note(|done| (done.is_outside, done.inexact) = (true, true));
        let pause = pause(&token);
        (token, pause)
    }
}

impl Executor for Guest {
    fn is_process(&self) -> bool {
        true
    }

    fn arrive(&self) {
        self.take_token(None);
    }

    fn pause(&self, pause: Pause) {
        // No turn will come after the rank has left, nor to a child that it forked.
        if let Pause::Fails { status } = pause
            && (self.token().has_left || self.is_forked())
        {
            super::exit(status.max(1).into());
        }
        self.take_token(Some(pause));
    }

    fn leave(&self) {
        self.take_token(None);
        self.token().has_left = true;
        self.await_turn(Pause::Finalized);
        self.stand_aside();
        self.passed.notify_all();
    }

    fn threads(&self) -> Option<u32> {
        if !self.thread_multiple.load(Relaxed) {
            return Some(1);
        }
        let token = self.passed.wait_while(self.token(), |it| it.watchdog.is_none()).ok()?;
        let outside = token.outsiders().filter(|task| !tasks::is_dormant(*task)).count();
        let is_extra = token.holder == tasks::me();
        Some((token.parked.len() + outside + is_extra as usize) as u32)
    }

    fn ask(&self, question: Question) -> Vec<Variable> {
        if self.is_forked() {
            return Vec::new();
        }
        self.arrive();
        self.ask_keel(question)
    }

    fn allow_threads(&self) {
        self.thread_multiple.store(true, Relaxed);
    }

    fn is_forked(&self) -> bool {
        std::process::id() != self.pid
    }
}
