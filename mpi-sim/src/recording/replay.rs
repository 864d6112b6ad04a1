//! Repeats a recorded job in the simulator, and holds the run against the recording.

use super::Recording;
use crate::{Decision, Forced, Outcome, Record, Schedule, Subject, shrink};
use fabric_trait::fault::Fault;
use mpi_core::report::{Report, Verdict, count};
use std::time::Duration;

/// What a shell gives for the signals that end a job from outside: HUP, INT, QUIT, KILL and TERM.
const KILLED: [u8; 5] = [129, 130, 131, 137, 143];
const FAULTS_LISTED: usize = 12;
const WHY_IT_DIVERGES: &str = "The program, its input or its environment differs, or its calls \
    depend on a clock, random numbers or the order of its threads. A recording holds none of those.";

impl Recording {
    /// Runs it on `subject`, and if it `may_retry`, again without what the simulator cannot repeat.
    pub fn replay(&self, subject: &mut impl Subject, may_retry: bool) -> Outcome {
        let mut faults = &self.file.schedule.faults[..];
        let mut outcome = self.run(subject, faults, |_| true);
        let mut left_out = Vec::new();
        // Outages that overlapped may follow each other here, and there may be no spare port.
        if may_retry && outcome.verdict() == Verdict::Unreachable && !self.was_cut_off() {
            faults = &[];
            let summary =
                "the simulator does not survive the recorded faults, so they are left out";
            left_out.push(Report::warning(summary).evidence(outcome.report.summary));
            outcome = self.run(subject, faults, |_| true);
        }
        // A program that polls for a given time cannot make as many tests as it did.
        let has_tests = self.file.schedule.matches.iter().any(|it| it.choice.is_test());
        if may_retry && outcome.verdict() == Verdict::Diverged && has_tests {
            let freer = self.run(subject, faults, |choice| !choice.is_test());
            if freer.verdict() != Verdict::Diverged {
                let cause = std::mem::replace(&mut outcome, freer).report.summary;
                let summary = "the program made other tests than were recorded, so it was run \
                               again with its tests left open";
                left_out.push(Report::warning(summary).evidence(cause));
            }
        }
        outcome.notices.splice(..0, left_out);
        outcome.notices.splice(..0, self.gaps.iter().map(Report::warning));
        outcome
    }

    /// As [`shrink`], but a hang stays the same hang.
    pub fn shrink(subject: &mut impl Subject, failure: Outcome, budget: Duration) -> Outcome {
        let (summary, notices) = (failure.report.summary.clone(), failure.notices.clone());
        let mut shrunk = shrink(&mut SameHang { subject, summary }, failure, budget);
        shrunk.notices = notices;
        shrunk
    }

    /// What was recorded, as lines of evidence.
    pub fn describe(&self) -> Vec<String> {
        let Schedule { faults, matches, .. } = &self.file.schedule;
        let (made, met) =
            (count(matches.len() as u64, "choice"), count(faults.len() as u64, "fault"));
        let (verdict, summary) = (self.file.verdict, &self.file.summary);
        let mut lines = vec![format!("recorded: {made} and {met}, then {verdict}: {summary}")];
        lines.extend(faults.iter().take(FAULTS_LISTED).map(|it| format!("recorded fault: {it}")));
        lines
    }

    /// Whether the job ended for a reason that is no part of the recording.
    fn was_cut_off(&self) -> bool {
        use Verdict::{Exhausted, Stalled, Unreachable};
        self.status.is_none_or(|status| KILLED.contains(&status))
            || matches!(self.file.verdict, Exhausted | Stalled | Unreachable)
    }

    fn run(
        &self,
        subject: &mut impl Subject,
        faults: &[Fault],
        is_forced: impl Fn(Decision) -> bool,
    ) -> Outcome {
        let mut schedule = self.file.schedule.clone();
        schedule.faults = faults.to_vec();
        schedule.choices = std::mem::take(&mut schedule.matches);
        schedule.choices.retain(|forced| is_forced(forced.choice));
        let mut outcome = subject.run(&schedule, Record::Everything);
        if outcome.verdict() == Verdict::Ok {
            let made = outcome.schedule.matches.iter().filter(|it| is_forced(it.choice));
            let made = made.filter(|it| it.rank.0 < schedule.ranks()).copied().collect();
            match self.difference(schedule.choices, made) {
                Some(place) => {
                    (outcome.report, outcome.status) = (Report::new(Verdict::Diverged, place), 1);
                }
                None if self.file.verdict != Verdict::Ok => outcome
                    .report
                    .evidence
                    .push("the recording ended early, and this run went on from there".to_owned()),
                None => {}
            }
        }
        if outcome.verdict() == Verdict::Diverged {
            outcome.report.advice.push(WHY_IT_DIVERGES.to_owned());
        }
        outcome
    }

    /// What sets a run that finished apart from the recorded one.
    fn difference(&self, mut recorded: Vec<Forced>, mut made: Vec<Forced>) -> Option<String> {
        for list in [&mut recorded, &mut made] {
            list.retain(|it| {
                !matches!(it.choice, Decision::Missed { .. } | Decision::EagerBound { .. })
            });
            list.sort_unstable();
        }
        let lacks = |list: &[Forced], forced: &Forced| list.binary_search(forced).is_err();
        if let Some(forced) = recorded.iter().find(|it| lacks(&made, it)) {
            return Some(format!("the job finished without a choice that was recorded: {forced}"));
        } else if self.file.verdict != Verdict::Ok {
            let words = "the job finished, and the recorded one failed";
            return (!self.was_cut_off()).then(|| words.to_owned());
        }
        let forced = made.iter().find(|it| self.gaps.is_empty() && lacks(&recorded, it))?;
        Some(format!("the job made a choice that was not recorded: {forced}"))
    }
}

/// Another deadlock of the same program would not be the one that the user came for.
struct SameHang<'a, S> {
    subject: &'a mut S,
    summary: String,
}

impl<S: Subject> Subject for SameHang<'_, S> {
    fn run(&mut self, schedule: &Schedule, record: Record) -> Outcome {
        let mut outcome = self.subject.run(schedule, record);
        if outcome.verdict() == Verdict::Deadlock && outcome.report.summary != self.summary {
            outcome.report.verdict = Verdict::Diverged;
        }
        outcome
    }
}
