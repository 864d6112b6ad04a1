//! Ranks that disagree on a collective call, or on the type of a message.

use super::calls::{Row, table};
use super::{About, Activity, CollectiveCall, Objection, Operation, Snapshot};
use crate::report::{self, Check, Report, Verdict, count};
use fabric_trait::Rank;
use std::collections::BTreeMap;

type Caller<'a> = (&'a Snapshot, &'a CollectiveCall);

/// The most persistent collectives that are compared with every rank's calls.
const MOST_PERSISTENT: usize = 64;
const FORM: &str = "whether a collective is blocking, non-blocking or persistent";

impl CollectiveCall {
    /// What the two disagree on, if they are the same call in their communicator's order.
    fn quarrel(&self, other: &Self) -> Option<&'static str> {
        fn differ<T: PartialEq>(one: &Option<T>, other: &Option<T>) -> bool {
            one.is_some() && other.is_some() && one != other
        }
        if self.kind != other.kind {
            Some("which collective comes next")
        } else if self.is_nonblocking != other.is_nonblocking {
            Some(FORM)
        } else if differ(&self.root, &other.root) {
            Some("the root")
        } else if self.bytes.and(other.bytes).is_some() && self.operation != other.operation {
            Some("the operation")
        } else if self.is_in_place != other.is_in_place {
            Some("the in-place option")
        } else if differ(&self.bytes, &other.bytes) && !(self.has_slack && other.has_slack) {
            Some("the size")
        } else {
            differ(&self.types, &other.types).then_some("the type")
        }
    }
}

/// The report for the first rank with an objection, with what the others can add to it.
pub(super) fn objection(snapshots: &[&Snapshot]) -> Option<Report> {
    let (receiver, objection) =
        snapshots.iter().find_map(|&one| Some((one, one.objection.as_ref()?)))?;
    let Some(mut report) = explain(snapshots, receiver, objection) else {
        return Some(objection.report.clone());
    };
    let stacks = objection.stack.clone();
    let is_short =
        matches!(objection.about, About::Part { bytes, expected, .. } if Some(bytes) < expected);
    match report.origin.as_ref().map(|origin| origin.check) {
        Some(Check::CollectiveTypes) => report = report.found_by(Check::CollectiveTypes, stacks),
        Some(Check::SpareRoom) if !is_short => report.origin = None,
        _ => {}
    }
    Some(report)
}

fn explain(snapshots: &[&Snapshot], receiver: &Snapshot, objection: &Objection) -> Option<Report> {
    let (from, to) = (objection.from, receiver.rank);
    let sender = snapshots.iter().find(|one| one.rank == from);
    match objection.about {
        About::Message { number, ref receive } => {
            let send = Row::written(sender?, sender?.send(to, number)?);
            let mut report = objection.report.clone();
            report.evidence = table(&[send, Row::written(receiver, receive.as_ref()?)], &[]);
            Some(report)
        }
        About::Part { context, number, bytes, expected } => {
            collective_mismatch(snapshots).or_else(|| {
                let is_this = |call: &&CollectiveCall| {
                    call.place.is_some_and(|it| (it.0, it.2) == (context, number))
                };
                let Some(call) = sender?.collective_calls().find(is_this) else {
                    return skipped_by_member(sender?, receiver, context);
                };
                let Some(expected) = expected else { return skipped(snapshots, receiver, call) };
                let callers = callers_of(snapshots, call);
                callers.iter().find(|caller| caller.0.rank == to)?;
                if call.kind.makes_topology() {
                    return Some(disagreement(&callers, [from, to], "the arguments"));
                }
                let matter = if bytes == expected { "the type" } else { "the size" };
                let sends = format!("rank {from} sends {} to rank {to}", count(bytes, "byte"));
                Some(disagreement(&callers, [from, to], matter).evidence(match bytes == expected {
                    true => format!("{sends}, which takes them as another type"),
                    false => format!("{sends}, which expects {expected}"),
                }))
            })
        }
    }
}

/// The report for a rank that has gone into `MPI_Finalize` without making `call`, if it has.
pub(super) fn skipped(
    snapshots: &[&Snapshot],
    leaver: &Snapshot,
    call: &CollectiveCall,
) -> Option<Report> {
    let (context, _, number) = call.place.filter(|_| leaver.activity == Activity::Finalizing)?;
    // A call on a communicator that has been freed since has no place.
    let may_be_it = |own: &CollectiveCall| {
        own.place.map_or(own.kind == call.kind, |it| it.0 == context && it.2 >= number)
    };
    if leaver.collective_calls().any(may_be_it) {
        return None;
    }
    let (rank, name, on) = (leaver.rank, &call.call, &call.communicator);
    let summary =
        format!("rank {rank} is in {} and has not called {name} on {on}", leaver.last_call());
    let mut report = Report::new(Verdict::Mismatch, summary).advice(ADVICE);
    let mut rows: Vec<_> = callers_of(snapshots, call).iter().map(row).collect();
    rows.extend(Row::of_rank(leaver));
    report.evidence = table(&rows, &[rank]);
    Some(report)
}

/// The same for a call among a group's members, which has no place in a communicator's order.
fn skipped_by_member(caller: &Snapshot, leaver: &Snapshot, context: u64) -> Option<Report> {
    let mut running = caller.operations().filter(|it| it.scope.context == context);
    let call = running.find_map(|it| it.action.collective().filter(|call| call.place.is_none()));
    let name = &call.filter(|_| leaver.activity == Activity::Finalizing)?.call;
    let (rank, last, other) = (leaver.rank, leaver.last_call(), caller.rank);
    let summary = format!("rank {rank} is in {last} and has not joined rank {other} in {name}");
    let mut report = Report::new(Verdict::Mismatch, summary).advice(GROUP_ADVICE);
    let rows: Vec<_> = [caller, leaver].into_iter().flat_map(Row::of_rank).collect();
    report.evidence = table(&rows, &[rank]);
    Some(report)
}

pub(super) const GROUP_ADVICE: &str =
    "Every member of the group must make this call, with the same group and tag.";

/// The report for a rank that has finished `call` without doing its part for `waiter`, if it has.
pub(super) fn left_early(
    snapshots: &[&Snapshot],
    waiter: Rank,
    peer: &Snapshot,
    call: &CollectiveCall,
) -> Option<Report> {
    let is_this = |own: &CollectiveCall| call.place.is_some() && own.place == call.place;
    let still_runs = peer.operations().filter_map(|it| it.action.collective()).any(is_this);
    let mut samples = peer.waits.iter().map(|wait| &wait.operations).chain([&peer.pending]);
    let is_all_known = samples.all(|sample| sample.total == sample.items.len() as u64);
    (peer.collectives.iter().any(is_this) && is_all_known && !still_runs).then(|| {
        let words =
            format!("rank {} has finished the call, and rank {waiter} expects more", peer.rank);
        disagreement(&callers_of(snapshots, call), [waiter, peer.rank], "the size").evidence(words)
    })
}

fn callers_of<'a>(snapshots: &[&'a Snapshot], call: &CollectiveCall) -> Vec<Caller<'a>> {
    let caller = |&one: &&'a Snapshot| {
        Some((one, one.collective_calls().find(|it| it.place == call.place)?))
    };
    snapshots.iter().filter_map(caller).collect()
}

/// Reports the earliest collective call on which the snapshots disagree.
pub(super) fn collective_mismatch(snapshots: &[&Snapshot]) -> Option<Report> {
    let mut calls = BTreeMap::<_, Vec<Caller>>::new();
    for &snapshot in snapshots {
        for call in snapshot.collective_calls() {
            if call.place.is_none() && call.persistent.is_none() {
                continue;
            }
            let callers = calls.entry((call.persistent, call.place)).or_default();
            if callers.last().is_none_or(|last| last.0.rank != snapshot.rank) {
                callers.push((snapshot, call));
            }
        }
    }
    let quarrel = calls.values().find_map(|callers| {
        let (first, call) = callers[0];
        let (other, matter) = callers.iter().find_map(|one| Some((one.0, call.quarrel(one.1)?)))?;
        Some(disagreement(callers, [first.rank, other.rank], matter))
    });
    quarrel.or_else(|| persistent_against_ordinary(snapshots, calls.values()))
}

/// Two ranks whose last calls on a communicator are of one kind, of which only one is persistent,
/// where neither has made the other's.
fn persistent_against_ordinary<'a>(
    snapshots: &[&'a Snapshot],
    calls: impl Iterator<Item = &'a Vec<Caller<'a>>>,
) -> Option<Report> {
    let last_on = |one: &'a Snapshot, team: (u64, Rank)| {
        let place = |call: &CollectiveCall| call.place.or(call.persistent).map(|it| (it.0, it.1));
        one.collectives.iter().rfind(|call| place(call) == Some(team))
    };
    let persistent = calls.filter(|callers| callers[0].1.persistent.is_some());
    persistent.take(MOST_PERSISTENT).find_map(|callers| {
        let (starter, started) = callers[0];
        let (context, first, _) = started.persistent?;
        last_on(starter, (context, first)).filter(|last| last.persistent == started.persistent)?;
        snapshots.iter().find_map(|&other| {
            let last = last_on(other, (context, first)).filter(|it| it.kind == started.kind)?;
            let is_lacking = last.place.is_some()
                && starter.collective_calls().all(|own| {
                    own.place < last.place || own.place.is_some_and(|it| it.0 != context)
                })
                && other.collective_calls().all(|own| own.persistent != started.persistent);
            let pair = [(starter, started), (other, last)];
            is_lacking.then(|| disagreement(&pair, [starter.rank, other.rank], FORM))
        })
    })
}

fn disagreement(callers: &[Caller], pair: [Rank; 2], matter: &str) -> Report {
    let CollectiveCall { call, communicator, .. } = callers[0].1;
    let is_shared = callers.iter().all(|one| one.1.call == *call);
    let of = if is_shared { format!(" of {call}") } else { String::new() };
    let summary = format!("{} disagree on {matter}{of} on {communicator}", report::ranks(pair));
    let mut report = Report::new(Verdict::Mismatch, summary).advice(ADVICE);
    report.evidence = table(&callers.iter().map(row).collect::<Vec<_>>(), &pair);
    match matter {
        "the in-place option" => report.found_by(Check::InPlace, []),
        "the arguments" => report.found_by(Check::Forbidden, []),
        "the type" => report.found_by(Check::CollectiveTypes, []),
        "the size" if callers[0].1.kind.may_have_slack() => report.found_by(Check::SpareRoom, []),
        _ => report,
    }
}

pub(super) const ADVICE: &str =
    "All ranks must make the same collective calls in the same order, with arguments that agree.";

fn row<'a>(&(snapshot, call): &Caller<'a>) -> Row<'a> {
    let is_same = |it: &CollectiveCall| (it.place, it.persistent) == (call.place, call.persistent);
    let is_this = |it: &Operation| it.action.collective().is_some_and(is_same);
    let wait = snapshot.waits.iter().find(|wait| wait.operations.items.iter().any(is_this));
    let site = call.site.clone().or_else(|| wait?.site.clone());
    // In production only a call that waits is placed, but the next wait is seldom far on.
    let site = site.or_else(|| Some(format!("now at {}", snapshot.waits.first()?.site.as_ref()?)));
    Row::plain(snapshot, format!("{}{}", call.call, call.arguments())).at(site)
}
