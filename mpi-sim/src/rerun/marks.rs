//! What the ranks of a rerun tell its launcher, and the verdict that follows.

use crate::{Decision, ScheduleFile};
use fabric_trait::FabricKind;
use fabric_trait::fault::{FaultKind, Origin};
use mpi_core::report::{Report, Verdict, count};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

const PREFIX: &str = "replay mark ";
const LISTED: usize = 40;

/// Each names a place in the schedule's list of faults, of choices, or of matches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Mark {
    Fired(usize, Origin),
    Forced(usize),
    /// A wildcard, a test or a wait for any request has waited long for the one that it is held to.
    Held(usize),
    /// That has come after all.
    Released(usize),
}

impl Mark {
    pub(super) fn report(self) -> Report {
        Report::new(Verdict::Ok, format!("{PREFIX}{}", serde_json::json!(self)))
    }

    /// The mark that a rank's report carries, which is not for the user to see.
    pub fn in_report(report: &Report) -> Option<Self> {
        serde_json::from_str(report.summary.strip_prefix(PREFIX)?).ok()
    }
}

#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Judgement {
    #[serde(flatten)]
    pub report: Report,
    pub seed: u64,
    pub fabric: FabricKind,
    /// How often each kind fired.
    pub faults: BTreeMap<FaultKind, u64>,
    /// For each of the schedule's faults: `device`, `emulated` or `missed`.
    pub marks: Vec<&'static str>,
}

/// A job that failed keeps its verdict, unless a forced match hung it. One that finished has
/// passed only if nothing was missed and the saved run had finished too.
pub fn judge(file: &ScheduleFile, fabric: FabricKind, ended: &Report, marks: &[Mark]) -> Judgement {
    let (schedule, marks) = (&file.schedule, BTreeSet::from_iter(marks));
    let fired = |at, origin| marks.contains(&Mark::Fired(at, origin));
    let (mut lines, mut faults) = (Vec::new(), BTreeMap::new());
    for (at, fault) in schedule.faults.iter().enumerate() {
        let word = match (fired(at, Origin::Device), fired(at, Origin::Emulated)) {
            (true, _) => "device",
            (_, true) => "emulated",
            _ => "missed",
        };
        *faults.entry(fault.effect.kind()).or_default() += u64::from(word != "missed");
        lines.push((word, fault.to_string()));
    }
    let words = lines.iter().map(|line| line.0).collect();
    for (at, forced) in schedule.choices.iter().enumerate() {
        // Every test and wait is among the matches, and a bound is no one event.
        use Decision::{Any, EagerBound, Returned, Withheld};
        let choice = forced.choice;
        if !choice.is_test()
            && !matches!(choice, Any { .. } | Withheld { .. } | Returned { .. } | EagerBound { .. })
        {
            let word = if marks.contains(&Mark::Forced(at)) { "forced" } else { "missed" };
            lines.push((word, forced.to_string()));
        }
    }
    let missed = lines.iter().filter(|line| line.0 == "missed").count();
    let is_held = |at| marks.contains(&Mark::Held(at)) && !marks.contains(&Mark::Released(at));
    let held = (0..schedule.matches.len()).find(|&at| is_held(at));
    // A receive that is held to a source which never sends is no order that MPI allows.
    if let (Some(at), Verdict::Deadlock | Verdict::Stalled) = (held, ended.verdict) {
        let summary = format!("on {fabric} no message comes for a match that is forced");
        let report = Report::new(Verdict::Diverged, summary)
            .evidence(format!("missed: {}", schedule.matches[at]))
            .advice("The job took another course than the saved one, so its hang proves nothing.");
        return Judgement { report, seed: schedule.seed, fabric, faults, marks: words };
    }
    let (verdict, summary) = match (ended.verdict, file.verdict) {
        (Verdict::Ok, _) if missed > 0 => (
            Verdict::Diverged,
            format!("the job finished on {fabric}, but missed {missed} of its faults and choices"),
        ),
        (Verdict::Ok, Verdict::Ok) => {
            let faults = count(schedule.faults.len() as u64, "fault");
            (
                Verdict::Ok,
                format!("the job finished on {fabric} after {faults}, as it did when saved"),
            )
        }
        (Verdict::Ok, _) => {
            (Verdict::Diverged, format!("the job finished on {fabric}, and the saved one failed"))
        }
        (failure, saved) if failure == saved => {
            (failure, format!("the job failed on {fabric} with the verdict that was saved"))
        }
        (failure, _) => (failure, format!("the job failed on {fabric}, and not as it was saved")),
    };
    let mut report = Report::new(verdict, summary);
    if verdict != file.verdict {
        report = report.evidence(format!("the saved run: {}: {}", file.verdict, file.summary));
    }
    if lines.len() > LISTED {
        lines.sort_by_key(|line| line.0 != "missed");
    }
    report.evidence.extend(lines.iter().take(LISTED).map(|(word, what)| format!("{word}: {what}")));
    report
        .evidence
        .extend((lines.len() > LISTED).then(|| format!("and {} more", lines.len() - LISTED)));
    if missed > 0 {
        report = report.advice(
            "The job never came to a missed fault's place, or this fabric cannot have that fault. \
             Updates, probes and later attempts depend on timing.",
        );
    }
    Judgement { report, seed: schedule.seed, fabric, faults, marks: words }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Outcome, Schedule};
    use fabric_trait::Rank;
    use fabric_trait::fault::{Effect, Fault};

    fn judged(saved: Verdict, ended: Verdict, marks: &[Mark]) -> Judgement {
        let mut schedule = Schedule::calm(2);
        let fault = Fault { from: Rank(0), to: Rank(1), at: None, effect: Effect::Overrun };
        schedule.faults = vec![fault; 2];
        let file = ScheduleFile::new(&Outcome::new(&schedule, Report::new(saved, "")));
        let carried: Vec<_> = marks.iter().flat_map(|it| Mark::in_report(&it.report())).collect();
        judge(&file, FabricKind::Verbs, &Report::new(ended, ""), &carried)
    }

    #[test]
    fn only_a_run_that_missed_nothing_and_ended_as_saved_passes() {
        use Verdict::{Deadlock, Diverged, Ok};
        let both = [Mark::Fired(0, Origin::Device), Mark::Fired(1, Origin::Emulated)];
        assert_eq!(judged(Ok, Ok, &both).marks, ["device", "emulated"]);
        assert_eq!(judged(Ok, Ok, &both[..1]).marks, ["device", "missed"]);
        for (saved, ended, marks, verdict) in [
            (Ok, Ok, &both[..], Ok),
            (Ok, Ok, &both[..1], Diverged),
            (Deadlock, Ok, &both[..], Diverged),
            (Deadlock, Deadlock, &both[..], Deadlock),
            (Ok, Deadlock, &[], Deadlock),
        ] {
            assert_eq!(judged(saved, ended, marks).report.verdict, verdict);
        }
    }
}
