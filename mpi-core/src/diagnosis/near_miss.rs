//! Messages that almost match a receive that is stuck, and those that do.

use super::graph::WaitGraph;
use super::{Action, Arrival, Need, Operation, Snapshot};
use fabric_trait::Rank;
use rustc_hash::FxHashMap;

/// The most near misses in one report.
const SHOWN: usize = 3;

/// Which parts of an envelope differ from what a receive asks for.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Differences {
    source: bool,
    tag: bool,
    communicator: bool,
}

const NONE: Differences = Differences { source: false, tag: false, communicator: false };
const SOURCE: Differences = Differences { source: true, ..NONE };
const TAG: Differences = Differences { tag: true, ..NONE };
const COMMUNICATOR: Differences = Differences { communicator: true, ..NONE };

/// A receive that will never finish.
struct Wanted<'a> {
    operation: &'a Operation,
    senders: &'a Need,
    tag: Option<i32>,
}

impl Wanted<'_> {
    fn differences(&self, message: &Arrival) -> Differences {
        Differences {
            source: match self.senders {
                Need::Rank(rank) => *rank != message.from,
                Need::AnyOf(members) => !members.contains(message.from),
                Need::Release(_) | Need::Entry { .. } => true,
            },
            tag: self.tag.is_some_and(|tag| tag != message.tag),
            communicator: self.operation.scope.context != message.context,
        }
    }
}

fn wanted<'a>(graph: &WaitGraph<'a>, rank: Rank) -> impl Iterator<Item = Wanted<'a>> {
    graph.hopeless(rank).filter_map(|(operation, senders)| match operation.action {
        Action::Receive { tag, .. } => Some(Wanted { operation, senders, tag }),
        _ => None,
    })
}

/// Words for a message and a stuck receive that fit each other, which only a fault in Keel allows.
pub(super) fn overlooked_match(graph: &WaitGraph, stuck: &[&Snapshot]) -> Option<String> {
    stuck.iter().find_map(|snapshot| {
        let mut messages = snapshot.unmatched.items.iter();
        let Arrival { from, tag, .. } = messages.find(|message| {
            wanted(graph, snapshot.rank).any(|receive| receive.differences(message) == NONE)
        })?;
        let rank = snapshot.rank;
        Some(format!(
            "rank {rank} waits for a message that it holds, from rank {from} with tag {tag}"
        ))
    })
}

/// A line for each of the first few stuck ranks that was nearly served.
pub(super) fn near_misses(graph: &WaitGraph, stuck: &[&Snapshot]) -> Vec<String> {
    let mut strays = FxHashMap::default();
    for snapshot in &graph.snapshots {
        for message in &snapshot.unmatched.items {
            strays
                .entry((message.from, message.context, message.tag))
                .or_insert((snapshot.rank, message));
        }
    }
    let mut misses = stuck.iter().filter_map(|snapshot| {
        wanted(graph, snapshot.rank).find_map(|receive| {
            held_here(snapshot, &receive).or_else(|| {
                let (&Need::Rank(from), Some(tag)) = (receive.senders, receive.tag) else {
                    return None;
                };
                let &(holder, message) =
                    strays.get(&(from, receive.operation.scope.context, tag))?;
                let rank = snapshot.rank;
                let words = format!(
                    " to rank {holder}; rank {rank} waits for it. Is the destination right?"
                );
                Some((words, message, holder))
            })
        })
    });
    let mut lines = Vec::new();
    for (words, &Arrival { from, message, tag, .. }, holder) in misses.by_ref().take(SHOWN) {
        lines.push(format!("unmatched message: rank {from} sent tag {tag}{words}"));
        let site =
            graph.snapshot(from).and_then(|sender| sender.send(holder, message)?.site.as_ref());
        lines.extend(site.map(|site| format!("  it was sent at {site}")));
    }
    if let more @ 1.. = misses.count() {
        lines.push(format!("unmatched messages nearly fit the receives of {more} more ranks"));
    }
    lines
}

/// What was nearly right about a message, and the rank that holds it.
type Miss<'a> = (String, &'a Arrival, Rank);

fn held_here<'a>(snapshot: &'a Snapshot, receive: &Wanted) -> Option<Miss<'a>> {
    let rank = snapshot.rank;
    let differing = |how| snapshot.unmatched.items.iter().find(|it| receive.differences(it) == how);
    if let Some((message, wanted)) = differing(TAG).zip(receive.tag) {
        let question = format!("Is tag {wanted} meant to be {}?", message.tag);
        return Some((format!("; rank {rank} waits for tag {wanted}. {question}"), message, rank));
    }
    if let (Some(message), Need::Rank(wanted)) = (differing(SOURCE), receive.senders) {
        let question = match snapshot.received.iter().any(|it| receive.differences(it) == NONE) {
            true => format!("Did MPI_ANY_SOURCE take rank {wanted}'s message earlier?"),
            false => "Is the source right?".to_owned(),
        };
        return Some((format!("; rank {rank} waits for rank {wanted}. {question}"), message, rank));
    }
    let (message, name) = (differing(COMMUNICATOR)?, &receive.operation.scope.name);
    Some((format!(" on another communicator; rank {rank} waits on {name}."), message, rank))
}
