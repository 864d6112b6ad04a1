//! What the page's script draws: lanes, and what lies on them, with the words for each.

use super::history::{History, MarkKind};
use crate::Trace;
use fabric_trait::Rank;
use mpi_core::diagnosis::{Snapshot, rank_status};
use mpi_core::report::{Inert, Report, count};
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};

/// A browser draws this much at once. The last entries are kept, and the ranks of the cycle.
const MOST_ENTRIES: usize = 30_000;
const MOST_LANES: usize = 256;

#[derive(Serialize)]
pub(super) struct Chart {
    title: String,
    headline: String,
    report: Vec<String>,
    left_out: String,
    columns: u32,
    lanes: Vec<Lane>,
    cycle: Vec<usize>,
    calls: Vec<Call>,
    messages: Vec<Message>,
    marks: Vec<Mark>,
}

#[derive(Serialize)]
struct Lane {
    rank: u32,
    host: String,
    ending: String,
    waits: bool,
    details: Vec<String>,
}

#[derive(Serialize)]
struct Call {
    lane: usize,
    start: u32,
    end: Option<u32>,
    name: String,
    details: Vec<String>,
}

#[derive(Serialize)]
struct Message {
    from: usize,
    to: usize,
    sent: u32,
    received: u32,
    collective: bool,
    lost: bool,
    details: [String; 2],
}

#[derive(Serialize)]
struct Mark {
    lane: usize,
    column: u32,
    kind: MarkKind,
    name: String,
    details: [String; 2],
}

impl Chart {
    pub fn of(title: &str, report: &Report, trace: &Trace) -> Self {
        let skipped = trace.entries.len().saturating_sub(MOST_ENTRIES);
        let history = History::of(trace, skipped);
        let cycle = trace.finding.as_ref().map_or(&[][..], |finding| &finding.cycle);
        let shown = shown_ranks(cycle, trace.placement.len() as u32);
        let places: BTreeMap<Rank, usize> = shown.into_iter().zip(0..).collect();
        let place = |rank: Rank| places.get(&rank).copied();
        let snapshots: BTreeMap<_, _> = trace.snapshots.iter().map(|it| (it.rank, it)).collect();
        let lane = |&rank: &Rank| {
            let blank = || Snapshot::new(rank, trace.host_name(rank));
            let snapshot = snapshots.get(&rank).map_or_else(blank, |&snapshot| snapshot.clone());
            Lane::of(Snapshot { process: None, ..snapshot }, history.has_finished(rank))
        };
        let lanes: Vec<_> = places.keys().map(lane).collect();

        let calls = history.calls.iter().filter_map(|call| {
            let (lane, title) = (place(call.rank)?, call.title());
            let mut details =
                vec![format!("rank {} calls {title} {}", call.rank, call.start.when())];
            details.extend(lanes[lane].details.iter().filter(|_| call.end.is_none()).cloned());
            let (start, end) = (call.start.column, call.end.map(|end| end.column));
            Some(Call { lane, start, end, name: title.replace("MPI_", ""), details })
        });
        let messages = history.messages.iter().filter_map(|message| {
            // One that lies unmatched points at the call in which its receiver ends.
            let held =
                message.early.map_or(0, |_| history.last_column(message.to).saturating_sub(2));
            Some(Message {
                from: place(message.from)?,
                to: place(message.to)?,
                sent: message.sent.column,
                received: message
                    .received
                    .map_or(held.max(message.sent.column + 1), |at| at.column),
                collective: message.collective,
                lost: message.received.is_none(),
                details: [message.title(), message.fate()],
            })
        });
        let marks = history.marks.iter().filter_map(|mark| {
            Some(Mark {
                lane: place(mark.rank)?,
                column: mark.at.column,
                kind: mark.kind,
                name: mark.words.clone(),
                details: [mark.words.clone(), format!("rank {}, {}", mark.rank, mark.at.when())],
            })
        });

        let report = report.to_string();
        let mut report =
            report.lines().map(|line| line.strip_prefix("  ").unwrap_or(line).to_owned());
        let cycle: Option<Vec<_>> = cycle.iter().map(|&rank| place(rank)).collect();
        Self {
            title: Inert(title).to_string(),
            headline: report.next().unwrap_or_default(),
            report: report.collect(),
            left_out: left_out(
                trace.omitted + skipped as u64,
                (trace.placement.len() - lanes.len()) as u64,
            ),
            columns: history.end.column,
            // Part of a cycle would show waits that are not there.
            cycle: cycle.unwrap_or_default(),
            calls: calls.collect(),
            messages: messages.collect(),
            marks: marks.collect(),
            lanes,
        }
    }
}

impl Lane {
    fn of(snapshot: Snapshot, has_finished: bool) -> Self {
        let inert = |text: &String| Inert(text).to_string();
        let wait = snapshot.waits.first().map(|wait| inert(&wait.to_string()));
        Self {
            rank: snapshot.rank.0,
            host: inert(&snapshot.host),
            waits: wait.is_some(),
            ending: wait.unwrap_or_else(|| if has_finished { "finished" } else { "" }.to_owned()),
            details: rank_status(&snapshot).iter().map(inert).collect(),
        }
    }
}

fn shown_ranks(cycle: &[Rank], size: u32) -> BTreeSet<Rank> {
    let mut wanted = cycle.iter().copied().chain((0..size).map(Rank));
    let mut shown = BTreeSet::new();
    while let Some(rank) = wanted.next().filter(|_| shown.len() < MOST_LANES) {
        shown.insert(rank);
    }
    shown
}

fn left_out(entries: u64, ranks: u64) -> String {
    let parts = [(entries, "earlier event"), (ranks, "other rank")].into_iter();
    let parts = parts.filter(|part| part.0 > 0).map(|(number, noun)| count(number, noun));
    match parts.collect::<Vec<_>>() {
        none if none.is_empty() => String::new(),
        parts => format!(" Not shown: {}.", parts.join(" and ")),
    }
}
