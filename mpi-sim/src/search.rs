//! Many seeds, until one fails.

use crate::shrink::{explain, shrink};
use crate::{Coverage, Outcome, Record, Schedule, Subject};
use fabric_trait::fault::FaultKind;
use mpi_core::report::{Check, Verdict};
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

/// Which seeds to try, and what to do with the first that fails.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Search {
    pub seeds: Range<u64>,
    /// How many schedules run at once. The seed that is found does not depend on it.
    pub jobs: usize,
    /// No seed but the first is started after this much real time.
    pub budget: Option<Duration>,
    /// How long a failure may be shrunk. With `None` it is left as it is.
    pub shrink: Option<Duration>,
    /// Whether a run passes if a fatal fault ends it with the right verdict.
    pub expect_fatal: bool,
    /// How much is kept of each run of the search.
    pub record: Record,
}

#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Findings {
    /// How many were run, not counting those that shrank a failure.
    pub schedules: u64,
    /// The sum of their digests.
    pub digest: u64,
    /// How often each fault fired.
    pub faults: BTreeMap<FaultKind, u64>,
    pub coverage: Coverage,
    /// How many were inexact.
    pub inexact: u64,
    pub cause_of_inexactness: Option<String>,
    /// See [`Outcome::queue_pairs`].
    pub queue_pairs: Option<u32>,
    /// For each check that has warned, the schedule of the lowest seed under which it did.
    pub warned: BTreeMap<Check, Schedule>,
    /// The lowest seed that failed, recorded in full.
    pub failure: Option<Outcome>,
}

impl Findings {
    /// Counts a run, whatever its verdict.
    pub fn count(&mut self, outcome: &Outcome) {
        self.schedules += 1;
        self.digest = self.digest.wrapping_add(outcome.digest);
        self.inexact += outcome.inexact as u64;
        if self.cause_of_inexactness.is_none() {
            self.cause_of_inexactness.clone_from(&outcome.cause_of_inexactness);
        }
        self.queue_pairs = self.queue_pairs.max(outcome.queue_pairs);
        self.coverage.add(&outcome.coverage);
        for fired in &outcome.fired {
            *self.faults.entry(fired.fault.effect.kind()).or_default() += 1;
        }
        for origin in outcome.notices.iter().filter_map(|notice| notice.origin.as_ref()) {
            self.note_warning(origin.check, &outcome.schedule);
        }
    }

    /// Counts the runs of another search too.
    pub fn add(&mut self, other: Self) {
        self.schedules += other.schedules;
        self.digest = self.digest.wrapping_add(other.digest);
        self.inexact += other.inexact;
        self.cause_of_inexactness = self.cause_of_inexactness.take().or(other.cause_of_inexactness);
        self.queue_pairs = self.queue_pairs.max(other.queue_pairs);
        self.coverage.add(&other.coverage);
        other
            .faults
            .iter()
            .for_each(|(kind, times)| *self.faults.entry(*kind).or_default() += times);
        other.warned.iter().for_each(|(check, schedule)| self.note_warning(*check, schedule));
    }

    fn note_warning(&mut self, check: Check, schedule: &Schedule) {
        if self.warned.get(&check).is_none_or(|known| schedule.seed < known.seed) {
            self.warned.insert(check, schedule.clone());
        }
    }
}

impl Search {
    pub fn new(seeds: Range<u64>) -> Self {
        let shrink = Some(Duration::from_secs(60));
        Self { seeds, jobs: 1, budget: None, shrink, expect_fatal: false, record: Record::Verdict }
    }

    pub fn passes(&self, outcome: &Outcome) -> bool {
        outcome.verdict() == Verdict::Ok || self.expect_fatal && outcome.is_right()
    }

    /// Runs the schedule that `draw` gives for each seed. Each job makes one `subject`.
    pub fn run<S: Subject>(
        &self,
        draw: impl Fn(u64) -> Schedule + Sync,
        subject: impl Fn() -> S + Sync,
    ) -> Findings {
        let mut findings = self.scan(draw, &subject, |_| false);
        findings.failure = findings.failure.map(|failure| self.refine(&mut subject(), failure));
        findings
    }

    /// The first half of [`Search::run`], which leaves a failure as it finds it. It goes on past
    /// each that `is_known`.
    pub fn scan<S: Subject>(
        &self,
        draw: impl Fn(u64) -> Schedule + Sync,
        subject: impl Fn() -> S + Sync,
        is_known: impl Fn(&Outcome) -> bool + Sync,
    ) -> Findings {
        let began = Instant::now();
        let seeds = Mutex::new(self.seeds.clone());
        let lowest_failure = AtomicU64::new(u64::MAX);
        let findings = Mutex::new(Findings::default());
        let next_seed = || {
            let seed = seeds.lock().unwrap_or_else(PoisonError::into_inner).next()?;
            let has_time = self.budget.is_none_or(|budget| began.elapsed() < budget);
            (seed < lowest_failure.load(Relaxed) && (has_time || seed == self.seeds.start))
                .then_some(seed)
        };
        let work = || {
            let mut subject = subject();
            while let Some(seed) = next_seed() {
                let outcome = subject.run(&Schedule { seed, ..draw(seed) }, self.record);
                let mut findings = findings.lock().unwrap_or_else(PoisonError::into_inner);
                findings.count(&outcome);
                let is_new = !self.passes(&outcome) && !is_known(&outcome);
                if is_new && seed < lowest_failure.fetch_min(seed, Relaxed) {
                    findings.failure = Some(outcome);
                }
            }
        };
        std::thread::scope(|scope| {
            (1..self.jobs).for_each(|_| drop(scope.spawn(work)));
            work();
        });
        findings.into_inner().unwrap_or_else(PoisonError::into_inner)
    }

    /// The second half: shrinks a failure if that is wanted, and records it in full.
    pub fn refine(&self, subject: &mut impl Subject, failure: Outcome) -> Outcome {
        match self.shrink {
            _ if failure.verdict() == Verdict::Misconfigured => failure,
            // Each attempt would have to wait as long again.
            _ if failure.verdict() == Verdict::Stalled && failure.inexact => {
                explain(subject, failure)
            }
            Some(budget) => shrink(subject, failure, budget),
            None => explain(subject, failure),
        }
    }
}
