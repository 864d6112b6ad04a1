//! Ranks whose collective calls disagree.

use super::calls::{Row, table};
use super::{Action, CollectiveCall, Snapshot};
use crate::report::{self, Report, Verdict};
use std::collections::BTreeMap;

type Caller<'a> = (&'a Snapshot, &'a CollectiveCall);

impl CollectiveCall {
    /// What the two disagree on, if they are the same call in their communicator's order.
    fn quarrel(&self, other: &Self) -> Option<&'static str> {
        fn differ<T: PartialEq>(one: &Option<T>, other: &Option<T>) -> bool {
            one.is_some() && other.is_some() && one != other
        }
        if self.call != other.call {
            Some("which collective comes next")
        } else if differ(&self.root, &other.root) {
            Some("the root")
        } else if differ(&self.operation, &other.operation) {
            Some("the operation")
        } else {
            differ(&self.bytes, &other.bytes).then_some("the size")
        }
    }
}

/// Reports the earliest collective call on which the snapshots disagree.
pub(super) fn collective_mismatch(snapshots: &[&Snapshot]) -> Option<Report> {
    let mut calls = BTreeMap::<_, Vec<Caller>>::new();
    for &snapshot in snapshots {
        let running = snapshot.operations().filter_map(|operation| match &operation.action {
            Action::Collective(call) => Some(call),
            _ => None,
        });
        for call in snapshot.collectives.iter().chain(running) {
            let Some(place) = call.place else { continue };
            let callers = calls.entry(place).or_default();
            if callers.last().is_none_or(|last| last.0.rank != snapshot.rank) {
                callers.push((snapshot, call));
            }
        }
    }
    calls.values().find_map(|callers| {
        let (first, call) = callers[0];
        let (other, matter) = callers.iter().find_map(|one| Some((one.0, call.quarrel(one.1)?)))?;
        let pair = [first.rank, other.rank];
        let of = if callers.iter().all(|one| one.1.call == call.call) {
            format!(" of {}", call.call)
        } else {
            String::new()
        };
        let summary =
            format!("{} disagree on {matter}{of} on {}", report::ranks(pair), call.communicator);
        let mut report = Report::new(Verdict::Mismatch, summary).advice(ADVICE);
        report.evidence = table(&callers.iter().map(row).collect::<Vec<_>>(), &pair);
        Some(report)
    })
}

pub(super) const ADVICE: &str = "All ranks of a communicator must make the same collective calls in \
    the same order, with the same root, operation and amount of data.";

fn row<'a>(&(snapshot, call): &Caller<'a>) -> Row<'a> {
    let is_this = |action: &Action| matches!(action, Action::Collective(other) if other == call);
    let mut waits = snapshot.waits.iter();
    let wait = waits.find(|wait| wait.operations.items.iter().any(|item| is_this(&item.action)));
    Row::plain(snapshot, format!("{}{}", call.call, call.arguments()))
        .at(wait.and_then(|wait| wait.site.as_deref()))
}
