//! From a schedule that fails to the plainest one that fails in the same way.

use crate::schedule::FEW_TRAPS;
use crate::{Decision, Outcome, Record, Schedule, Subject};
use mpi_core::report::Verdict;
use std::time::{Duration, Instant};

/// Bounds the work in a way that is the same on every machine.
const MOST_RUNS: u32 = 2000;
/// Enough to tell which change matters to a stall. The result is run with the full number.
const HASTY_POLLS: u64 = 1000;

/// Drops faults and choices, and puts each part of the schedule back to calm, for as long as the
/// verdict stays the same. Within `budget`, no single fault or choice of the result can be dropped.
/// The result is recorded in full.
pub fn shrink(subject: &mut impl Subject, failure: Outcome, budget: Duration) -> Outcome {
    let best = failure.clone();
    let mut shrinker = Shrinker { subject, best, began: Instant::now(), budget, runs: 0 };
    let polls = failure.schedule.polls;
    if failure.verdict() == Verdict::Stalled {
        shrinker.attempt(|it| it.polls = polls.min(HASTY_POLLS));
    }
    // Traps slow every attempt, and only an error can need any.
    let traps = if failure.verdict() == Verdict::Erroneous { FEW_TRAPS } else { 0 };
    shrinker.attempt(|it| it.traps = it.traps.min(traps));
    loop {
        let before = shrinker.best.schedule.clone();
        shrinker.pass();
        if shrinker.best.schedule == before {
            break;
        }
    }
    let calm = Schedule::calm(1);
    shrinker.attempt(|it| (it.traps, it.watches_messages) = (calm.traps, calm.watches_messages));
    let mut smallest = shrinker.best.schedule;
    smallest.polls = polls;
    let outcome = subject.run(&smallest, Record::Everything);
    if outcome.verdict() == failure.verdict() { outcome } else { explain(subject, failure) }
}

/// Runs a failure again to record it in full. If it does not repeat, it is kept as it is.
pub(crate) fn explain(subject: &mut impl Subject, failure: Outcome) -> Outcome {
    let again = subject.run(&failure.schedule, Record::Everything);
    if again.verdict() == failure.verdict() { again } else { Outcome { inexact: true, ..failure } }
}

fn force_sources(schedule: &mut Schedule) {
    schedule.force_matches(|choice| matches!(choice, Decision::Source { .. }));
}

struct Shrinker<'a, S> {
    subject: &'a mut S,
    best: Outcome,
    began: Instant,
    budget: Duration,
    runs: u32,
}

impl<S: Subject> Shrinker<'_, S> {
    fn pass(&mut self) {
        let calm = self.best.schedule.calmed();
        let fired: Vec<_> = self.best.fired.iter().map(|fired| fired.fault).collect();
        self.attempt(|it| it.faults.retain(|fault| fired.contains(fault)));
        self.thin(|it| &mut it.faults);
        // A race is best told as the matches that it gave, and with no odd timing.
        let even = |it: &mut Schedule| (it.timing, it.pacing) = (calm.timing, calm.pacing);
        if !self.attempt(even) {
            self.attempt(|it| {
                even(it);
                force_sources(it);
            });
        }
        self.trade_faults_for_matches();
        self.thin(|it| &mut it.choices);
        self.attempt(|it| it.timing = calm.timing);
        self.attempt(|it| it.pacing = calm.pacing);
        self.attempt(|it| it.pacing.computes = 0);
        self.attempt(|it| it.oversubscribed = false);
        self.attempt(|it| it.paths = calm.paths);
        self.attempt(|it| it.paths.shm = true);
        self.attempt(|it| it.placement = calm.placement.clone());
        self.calm_fields(&calm, |it| &mut it.config);
        self.calm_fields(&calm, |it| &mut it.hardware);
    }

    /// A fault that only delays a message would send the user to look at the network.
    fn trade_faults_for_matches(&mut self) {
        let before = self.best.clone();
        if !before.schedule.faults.is_empty() {
            self.attempt(force_sources);
            self.thin(|it| &mut it.faults);
        }
        if self.best.schedule.faults.len() == before.schedule.faults.len() {
            self.best = before;
        }
    }

    /// Keeps the change if the run still fails in the same way.
    fn attempt(&mut self, change: impl FnOnce(&mut Schedule)) -> bool {
        let mut schedule = self.best.schedule.clone();
        change(&mut schedule);
        let is_spent = self.runs >= MOST_RUNS || self.began.elapsed() >= self.budget;
        if schedule == self.best.schedule || is_spent {
            return false;
        }
        self.runs += 1;
        let outcome = self.subject.run(&schedule, Record::Verdict);
        let check = |it: &Outcome| it.report.origin.as_ref().map(|origin| origin.check);
        // A deadlock may lose its need of an unbuffered send, and be the plainer for it.
        let check = |it: &Outcome| check(it).filter(|_| it.verdict() != Verdict::Deadlock);
        let signs = |it: &Outcome| (it.verdict(), check(it), it.status, it.is_right());
        let still_fails = signs(&outcome) == signs(&self.best);
        if still_fails {
            self.best = outcome;
        }
        still_fails
    }

    /// Drops ever shorter runs of a list, down to single items.
    fn thin<T>(&mut self, list: impl Fn(&mut Schedule) -> &mut Vec<T>) {
        let mut run = list(&mut self.best.schedule).len();
        while run > 0 {
            let mut end = list(&mut self.best.schedule).len();
            while end > 0 && self.runs < MOST_RUNS && self.began.elapsed() < self.budget {
                let start = end.saturating_sub(run);
                self.attempt(|it| drop(list(it).drain(start..end)));
                end = start;
            }
            run = if run == 1 { 0 } else { run.div_ceil(2) };
        }
    }

    /// Puts a structure back to calm, or failing that each of its fields.
    fn calm_fields<T>(&mut self, calm: &Schedule, part: impl Fn(&mut Schedule) -> &mut T)
    where
        T: Clone + serde::Serialize + serde::de::DeserializeOwned,
    {
        let calm = part(&mut calm.clone()).clone();
        if self.attempt(|it| *part(it) = calm.clone()) {
            return;
        }
        let Ok(serde_json::Value::Object(fields)) = serde_json::to_value(calm) else { return };
        for (name, value) in fields {
            self.attempt(|it| {
                let mut now = serde_json::json!(part(it));
                now[name] = value;
                serde_json::from_value(now).into_iter().for_each(|calmer| *part(it) = calmer);
            });
        }
    }
}
