//! Whether two runs that failed have met the same fault of the program's.

use std::collections::BTreeSet;

use mpi_core::report::{Check, Report, Verdict};
use mpi_sim::{Outcome, Record, Rule, Schedule, Subject};

/// What stays the same of a finding from one schedule to the next, as its ranks do not.
#[derive(Clone, PartialEq, Eq)]
pub struct Mark {
    verdict: Verdict,
    check: Option<Check>,
    /// The rule that silences this call alone.
    pub rule: Option<Rule>,
    /// The summary, without its numbers.
    kind: String,
    /// Those of a cycle, or else all that the evidence names.
    places: BTreeSet<String>,
}

impl Mark {
    /// The run must have recorded lines.
    pub fn of(outcome: &Outcome) -> Self {
        let Report { verdict, summary, evidence, origin, .. } = &outcome.report;
        let rows = evidence.iter().filter_map(|row| Some(row.rsplit_once("  ")?.1));
        let rows = rows.chain(evidence.iter().filter_map(|it| it.strip_prefix("it was called ")));
        let places = match verdict {
            Verdict::Deadlock => outcome.cycle.iter().cloned().collect(),
            // That a rank has gone on since says nothing of the call.
            _ => rows.filter(|it| !it.starts_with("now at ")).map(str::to_owned).collect(),
        };
        let words = summary.split(' ').filter(|word| !word.contains(|it: char| it.is_numeric()));
        Self {
            verdict: *verdict,
            check: origin.as_ref().map(|origin| origin.check),
            rule: origin.as_deref().map(Rule::for_call),
            kind: words.collect(),
            places,
        }
    }

    /// Other schedules may draw more ranks into the same cycle or the same collective.
    pub fn is_like(&self, other: &Self) -> bool {
        let (own, theirs) = (&self.places, &other.places);
        let is_alike = match own.is_empty() || theirs.is_empty() {
            true => self.kind == other.kind,
            // A run without the costly checks places a non-blocking collective at its wait.
            false if self.verdict == Verdict::Mismatch && self.kind == other.kind => {
                !own.is_disjoint(theirs)
            }
            false => own.is_subset(theirs) || theirs.is_subset(own),
        };
        self.verdict == other.verdict && self.check == other.check && is_alike
    }

    pub fn is_of_buffering(&self) -> bool {
        self.check == Some(Check::Buffering)
    }

    /// Whether a send that is stuck here is no fault of its own: with buffering, the others of its
    /// cycle are stuck in the `next` run where they were.
    pub fn only_precedes(&self, next: &Self) -> bool {
        (next.check, next.verdict) == (None, Verdict::Deadlock)
            && !next.places.is_empty()
            && next.places.is_subset(&self.places)
    }
}

/// A subject that fails only in one way, so that shrinking cannot slip to another finding.
pub struct Only<'a, S>(pub &'a Mark, pub S);

impl<S: Subject> Subject for Only<'_, S> {
    fn run(&mut self, schedule: &Schedule, record: Record) -> Outcome {
        let is_search = record == Record::Verdict;
        let mut outcome = self.1.run(schedule, if is_search { Record::Lines } else { record });
        if is_search && !self.0.is_like(&Mark::of(&outcome)) {
            outcome.report = Report::new(Verdict::Ok, "another finding");
        }
        outcome
    }
}
