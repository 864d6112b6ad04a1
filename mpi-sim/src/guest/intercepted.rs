//! Joins a rank to the interceptor, which shares its turns among its threads.

use super::{Guest, exit};
use crate::Record;
use crate::intercept::{Interceptor, Terms, Turns, deadlock_report, untrapped};
use crate::rank::Executor;
use crate::rank::turn::Pause;
use crate::wire::StartMode;
use mpi_core::diagnosis::Surroundings;
use mpi_runtime::ThisProcess;
use mpi_runtime::variables::{Question, Variable};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

const TURNS_OF_A_LONG_TRANSFER: u64 = 32;

pub(super) struct Intercepted {
    pub guest: Arc<Guest>,
    pub interceptor: &'static dyn Interceptor,
}

impl Intercepted {
    pub fn join(&self, mode: StartMode) {
        let (rank, setup) = (self.guest.sim_rank.rank.0, &self.guest.sim_rank.setup);
        let (seed, pacing) = (setup.schedule.seed, Some(setup.schedule.pacing));
        let (is_trusted, is_thorough) = (mode.is_trusted, setup.record == Record::Everything);
        self.interceptor
            .join(self.guest.clone(), Terms { rank, seed, pacing, is_trusted, is_thorough });
    }

    fn has_left(&self) -> bool {
        self.guest.sim_rank.has_finalized() || !self.interceptor.is_on()
    }
}

impl Executor for Intercepted {
    fn is_process(&self) -> bool {
        true
    }

    fn arrive(&self) {
        self.interceptor.arrive();
    }

    fn pause(&self, pause: Pause) {
        match pause {
            // No turn will come after the rank has left, nor to a child that it forked.
            Pause::Fails { status } if self.has_left() => exit(status.max(1).into()),
            _ => self.interceptor.pause(pause),
        }
    }

    /// Threads that poll, and yield or nap in between, would keep cutting each other's pauses short.
    fn pause_after_poll(&self, pause: Pause) {
        let (sim_rank, is_alone) = (&self.guest.sim_rank, self.interceptor.lively_threads() == 1);
        let (Pause::Listens { until }, false) = (pause, is_alone) else { return self.pause(pause) };
        let stirred_at = sim_rank.stirred_at();
        self.pause(pause);
        while sim_rank.now() < until && sim_rank.stirred_at() == stirred_at && !self.has_left() {
            self.pause(pause);
        }
    }

    fn watches_the_clock(&self) {
        if !self.has_left() {
            self.interceptor.stay_away(&|| self.guest.sim_rank.take_watched_time());
        }
    }

    fn leave(&self) {
        untrapped(|| {
            self.interceptor.leave();
            self.guest.await_turn(Pause::Finalized);
        });
    }

    fn threads(&self) -> Option<u32> {
        let is_multiple = self.guest.thread_multiple.load(Relaxed);
        Some(if is_multiple { self.interceptor.lively_threads() } else { 1 })
    }

    fn ask(&self, question: Question) -> Vec<Variable> {
        if self.has_left() { Vec::new() } else { untrapped(|| self.guest.ask_keel(question)) }
    }

    fn allow_threads(&self) {
        self.guest.allow_threads();
    }

    fn is_forked(&self) -> bool {
        !self.interceptor.is_on()
    }
}

impl Turns for Guest {
    fn now(&self) -> u64 {
        self.sim_rank.now()
    }

    fn spend(&self, time: u64) -> u64 {
        self.sim_rank.spend(time)
    }

    fn await_turn(&self, pause: Pause, is_outside: bool) {
        if is_outside {
            self.sim_rank.note(|done| done.is_outside = true);
        }
        Guest::await_turn(self, pause);
    }

    fn progress_while_busy(&self) {
        if self.sim_rank.turns_without_progress() > TURNS_OF_A_LONG_TRANSFER {
            Guest::progress_while_busy(self);
        }
    }

    fn is_in_engine(&self) -> bool {
        self.sim_rank.is_held() || self.process.get().is_none_or(|process| process.is_held())
    }

    fn note_inexact(&self, cause: &'static str) {
        self.sim_rank.note(|done| done.note_inexact(cause));
    }

    fn place(&self) -> Option<String> {
        let process = ThisProcess::new(String::new(), false);
        process.locate(process.call_site())
    }

    fn deadlock(&self, threads: Vec<String>) -> ! {
        let report = deadlock_report(&self.sim_rank.world.who(self.sim_rank.rank), threads);
        self.sim_rank.note(|done| done.remark().deadlock_of_threads = Some(report));
        loop {
            Guest::await_turn(self, Pause::Fails { status: 1 });
        }
    }

    fn stand_aside(&self) {
        Guest::stand_aside(self);
    }
}
