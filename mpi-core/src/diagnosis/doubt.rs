//! Waits that are a deadlock unless a thread which is outside MPI does something.

use super::{Activity, Finding, Snapshot, prove};
use crate::report::{self, Report, Verdict};
use std::borrow::Cow;

/// With each rank that a signal could wake counted as running.
pub(super) fn for_the_program(snapshots: &[Snapshot]) -> Cow<'_, [Snapshot]> {
    let mut snapshots = Cow::from(snapshots);
    if snapshots.iter().any(|one| one.waking_signal.is_some()) {
        let doubted = snapshots.to_mut().iter_mut().filter(|one| one.waking_signal.is_some());
        doubted.for_each(|one| one.activity = Activity::Running);
    }
    snapshots
}

/// The stall of ranks that only a signal could still get out of their waits.
pub(super) fn but_for_signals(snapshots: &[Snapshot]) -> Option<Report> {
    let Finding { mut report, stuck, .. } = prove(snapshots)?;
    let doubted = snapshots.iter().filter(|one| stuck.binary_search(&one.rank).is_ok());
    let doubted = doubted.filter_map(|one| Some((one.rank, one.waking_signal.as_ref()?)));
    let (_, signal) = doubted.clone().next()?;
    let (stuck, doubted) = (stuck.iter().copied(), doubted.map(|(rank, _)| rank));
    let verb = if stuck.len() > 1 { "wait" } else { "waits" };
    report.verdict = Verdict::Stalled;
    report.summary = format!(
        "{} {verb} for ever, unless a handler of {signal} wakes another thread of {}",
        report::ranks(stuck),
        report::ranks(doubted)
    );
    Some(report)
}

/// The line that gives the cycle which there is if no other thread calls MPI.
pub(super) fn cycle_but_for_threads(snapshots: &[Snapshot]) -> Option<String> {
    let mut snapshots = snapshots.to_vec();
    let waits = |one: &Snapshot| !one.waits.is_empty() && one.waits.iter().all(|it| !it.polls);
    let threaded = snapshots.iter_mut().filter(|it| it.activity == Activity::Running && waits(it));
    threaded.for_each(|one| one.activity = Activity::Blocked);
    let cycle = Some(prove(&snapshots)?.cycle).filter(|cycle| !cycle.is_empty())?;
    Some(format!("cycle, unless one does: {}", super::proof::arrows(&cycle)))
}
