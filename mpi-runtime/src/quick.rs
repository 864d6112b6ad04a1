//! Taking the engine for one of its short ways, at less cost than a [`Call`](crate::Call).

use mpi_core::Patience;

use crate::process::Driven;
use crate::{Engine, Process};

/// How often a rank that does not spin gives up its core before it leaves the short way.
const MOST_YIELDS: u32 = 8;
/// What a yield counts for until the next service.
const POLLS_PER_YIELD: u32 = 128;

/// Leave to poll for as long as a wait would before it lingers.
pub struct Spin<'a> {
    process: &'a Process,
    /// The polls so far, with yields counted as many.
    spent: u32,
}

impl Patience for Spin<'_> {
    #[inline(always)]
    fn lasts(&mut self) -> bool {
        if self.process.driven.is_contended() {
            return false;
        }
        if self.spent > self.process.pace.spins {
            let yields =
                self.spent <= MOST_YIELDS * POLLS_PER_YIELD && self.process.yield_if_crowded();
            self.spent += u32::from(yields) * POLLS_PER_YIELD;
            return yields;
        }
        if !self.process.polls_slowly {
            self.pause();
        } else if self.spent == 1 {
            // In an exchange, the peer's message is already on its way.
            self.spent += 1;
        } else {
            self.pause();
            self.pause();
        }
        true
    }
}

impl Spin<'_> {
    #[inline(always)]
    fn pause(&mut self) {
        self.spent += 1;
        std::hint::spin_loop();
    }
}

/// A [`Spin`] that is over once a service is due, for a wait that may see many messages.
pub(crate) struct Brief<'a, 'b>(pub &'a mut Spin<'b>);

impl Brief<'_, '_> {
    #[inline(always)]
    pub fn count(&mut self, messages: usize) {
        self.0.spent = self.0.spent.saturating_add(messages as u32);
    }
}

impl Patience for Brief<'_, '_> {
    #[inline(always)]
    fn lasts(&mut self) -> bool {
        self.0.spent <= self.0.process.pace.polls_per_service && self.0.lasts()
    }
}

impl Process {
    #[cold]
    fn yield_if_crowded(&self) -> bool {
        let is_crowded = self.pace.spins == 0 && !self.pace.scheduled;
        (is_crowded && self.host.is_yield_brief(self.now()))
            .then(|| self.host.yield_now())
            .is_some()
    }

    /// Runs `work` if the engine is to be had for nothing. It never is under a schedule.
    #[inline(always)]
    pub fn quickly<T>(&self, work: impl FnOnce(&mut Engine) -> Option<T>) -> Option<T> {
        self.with_bias(
            #[inline(always)]
            |driven| work(&mut driven.engine),
        )
    }

    /// As [`Process::quickly`], for work that polls.
    #[inline(always)]
    pub fn quickly_spinning<T>(
        &self,
        work: impl FnOnce(&mut Engine, &mut Spin) -> Option<T>,
    ) -> Option<T> {
        self.with_bias(
            #[inline(always)]
            |driven| self.spin_in(driven, work),
        )
    }

    #[inline(always)]
    fn with_bias<T>(&self, work: impl FnOnce(&mut Driven) -> Option<T>) -> Option<T> {
        if self.pace.scheduled {
            return None;
        }
        self.driven.with_bias_alone(
            #[inline(always)]
            |driven| {
                let Some(outcome) = work(driven) else {
                    self.before_giving_up(driven);
                    return None;
                };
                self.before_letting_go(driven);
                Some(outcome)
            },
        )
    }

    #[cold]
    #[inline(never)]
    fn before_giving_up(&self, driven: &mut Driven) {
        self.before_letting_go(driven);
    }

    #[inline(always)]
    pub(crate) fn spin_in<T>(
        &self,
        Driven { engine, polls_until_service, .. }: &mut Driven,
        work: impl FnOnce(&mut Engine, &mut Spin) -> T,
    ) -> T {
        if *polls_until_service == 0 {
            mpi_core::unlikely();
            *polls_until_service = self.pace.polls_per_service;
            self.service(engine);
        }
        let mut spin = Spin { process: self, spent: 1 };
        let outcome = work(engine, &mut spin);
        *polls_until_service = polls_until_service.saturating_sub(spin.spent);
        outcome
    }
}
