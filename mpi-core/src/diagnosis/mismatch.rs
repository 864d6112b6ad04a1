//! Ranks that disagree on a collective call, or on the type of a message.

use super::calls::{Row, table};
use super::{CollectiveCall, Objection, Operation, Snapshot};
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
        } else if differ(&self.bytes, &other.bytes) {
            Some("the size")
        } else {
            differ(&self.types, &other.types).then_some("the type")
        }
    }
}

/// The report for the first rank with an objection, with what the others can add to it.
pub(super) fn objection(snapshots: &[&Snapshot]) -> Option<Report> {
    let (receiver, Objection { report, message }) =
        snapshots.iter().find_map(|&one| Some((one, one.objection.as_ref()?)))?;
    let Some((from, number, receive)) = message else {
        return Some(collective_mismatch(snapshots).unwrap_or_else(|| report.clone()));
    };
    let mut report = report.clone();
    if let Some(sender) = snapshots.iter().find(|one| one.rank == *from)
        && let Some(send) = sender.send(receiver.rank, *number)
    {
        report.evidence =
            table(&[Row::written(sender, send), Row::written(receiver, receive)], &[]);
    }
    Some(report)
}

/// Reports the earliest collective call on which the snapshots disagree.
pub(super) fn collective_mismatch(snapshots: &[&Snapshot]) -> Option<Report> {
    let mut calls = BTreeMap::<_, Vec<Caller>>::new();
    for &snapshot in snapshots {
        for call in snapshot.collective_calls() {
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
    the same order, with the same root and operation, and data of the same type and size.";

fn row<'a>(&(snapshot, call): &Caller<'a>) -> Row<'a> {
    let is_this = |it: &Operation| it.action.collective().is_some_and(|it| it.place == call.place);
    let wait = snapshot.waits.iter().find(|wait| wait.operations.items.iter().any(is_this));
    let site = call.site.as_deref().or(wait.and_then(|wait| wait.site.as_deref()));
    Row::plain(snapshot, format!("{}{}", call.call, call.arguments())).at(site)
}
