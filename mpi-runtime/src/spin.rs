//! How long a fast path may poll before it leaves the rest to the wait loop.

use mpi_core::SpinBudget;

use crate::process::{Driven, Engine, Process};

/// How often a rank that does not spin gives up its core before it leaves the fast path.
const MOST_YIELDS: u32 = 8;
/// What a yield counts for until the next service.
const POLLS_PER_YIELD: u32 = 128;
/// A call that must not wait polls so often at most, for a few tenths of a microsecond.
const BRIEF: u32 = 8;

/// Leave to poll for as long as a wait would before it lingers.
pub(crate) struct Spin<'a> {
    process: &'a Process,
    /// The polls so far, with yields counted as many.
    spent: u32,
    /// The call must not wait.
    pub is_brief: bool,
}

impl SpinBudget for Spin<'_> {
    #[inline(always)]
    fn lasts(&mut self) -> bool {
        if self.process.driven.is_contended()
            || self.is_brief && self.spent > self.process.pace.spins.min(BRIEF)
        {
            return false;
        }
        if self.spent > self.process.pace.spins {
            let yields = self.spent <= MOST_YIELDS * POLLS_PER_YIELD
                && self.process.yield_if_oversubscribed();
            self.spent += u32::from(yields) * POLLS_PER_YIELD;
            return yields;
        }
        if !self.process.pace.slow_polls {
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

impl Process {
    #[cold]
    fn yield_if_oversubscribed(&self) -> bool {
        let is_oversubscribed = self.pace.spins == 0 && !self.pace.scheduled;
        (is_oversubscribed && self.host.is_yield_brief()).then(|| self.host.yield_now()).is_some()
    }

    #[inline(always)]
    pub(crate) fn spin_in<T>(
        &self,
        Driven { engine, polls_until_service, .. }: &mut Driven,
        work: impl FnOnce(&mut Engine, &mut Spin) -> T,
    ) -> T {
        if *polls_until_service == 0 {
            fabric_trait::hint::unlikely();
            *polls_until_service = self.pace.polls_per_service;
            self.service(engine);
        }
        let mut spin = Spin { process: self, spent: 1, is_brief: false };
        let outcome = work(engine, &mut spin);
        *polls_until_service = polls_until_service.saturating_sub(spin.spent);
        outcome
    }
}
