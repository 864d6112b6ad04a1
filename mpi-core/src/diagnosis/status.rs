//! What a job is doing, where nothing is proved.

use super::calls::{Row, table, whereabouts};
use super::graph::WaitGraph;
use super::other_jobs::needed;
use super::renaming::legend;
use super::{Action, Activity, Arrival, Finding, Need, PeerState, Snapshot, prove};
use crate::report::{self, Report, Verdict, count};
use fabric_trait::Rank;
use std::collections::BTreeSet;

/// The most ranks whose links and events are spelt out.
const DETAILED_RANKS: usize = 8;
/// The most operations, messages, links or events shown for one of those.
const DETAILS: usize = 4;

/// Says who waits, and which ranks or links they wait on, in a job of `size` ranks.
pub fn stall(size: u32, snapshots: &[Snapshot]) -> Report {
    if let Some(report) = futile_polling(snapshots) {
        return report;
    }
    let graph = WaitGraph::new(snapshots);
    let waiting: Vec<_> = graph.snapshots.iter().filter(|one| !one.waits.is_empty()).collect();
    let who = report::ranks(waiting.iter().map(|one| one.rank));
    let verb = if waiting.len() > 1 { "wait" } else { "waits" };
    let silent = silent(size, &graph);
    let running = graph.snapshots.iter().filter(|one| one.waits.is_empty());
    let running: Vec<_> = running.filter(|one| one.activity == Activity::Running).collect();
    let (polling, threaded): (Vec<&Snapshot>, Vec<&Snapshot>) = (waiting.iter().copied())
        .filter(|one| one.activity == Activity::Running)
        .partition(|one| one.waits.iter().any(|wait| wait.polls));
    let threaded: Vec<_> = threaded.iter().map(|one| one.rank).collect();
    let is_on_file =
        |one: &Snapshot| one.awaited().any(|it| matches!(it.action, Action::FileSystem(_)));
    let on_files: Vec<_> =
        waiting.iter().filter(|one| is_on_file(one)).map(|one| one.rank).collect();
    let in_flight = in_flight(&graph);
    let troubles = troubles(&graph);
    let mut cycle = None;
    let cause = if !silent.is_empty() {
        format!("no answer comes from {}", report::ranks(silent))
    } else if !on_files.is_empty() {
        format!("the file system has not answered {}", report::ranks(on_files))
    } else if !troubles.is_empty() {
        "a link is not up".to_owned()
    } else if !running.is_empty() {
        let verb = if running.len() > 1 { "compute or poll" } else { "computes or polls" };
        format!("{} still {verb}", report::ranks(running.iter().map(|one| one.rank)))
    } else if !polling.is_empty() {
        format!("{} could stop polling", report::ranks(polling.iter().map(|one| one.rank)))
    } else if !threaded.is_empty() {
        cycle = super::doubt::cycle_but_for_threads(snapshots);
        format!("other threads of {} could still call MPI", report::ranks(threaded))
    } else if !in_flight.is_empty() {
        "messages are still in flight".to_owned()
    } else {
        "nothing proves a deadlock".to_owned()
    };
    let mut report = Report::new(Verdict::Stalled, format!("{who} {verb}, and {cause}"));
    report.evidence = overview(size, &graph);
    report.evidence.extend(troubles.into_iter().chain(in_flight).chain(cycle));
    report
}

/// Polling that cannot succeed. It is no deadlock, because the program may yet give up.
fn futile_polling(snapshots: &[Snapshot]) -> Option<Report> {
    let polls = |snapshot: &Snapshot| snapshot.waits.iter().any(|wait| wait.polls);
    let mut if_they_never_give_up = snapshots.to_vec();
    for snapshot in if_they_never_give_up.iter_mut().filter(|one| polls(one)) {
        snapshot.activity = Activity::Blocked;
    }
    let Finding { mut report, stuck, .. } = prove(&if_they_never_give_up)?;
    let stuck = BTreeSet::from_iter(stuck);
    let pollers = snapshots.iter().filter(|one| polls(one) && stuck.contains(&one.rank));
    let pollers: Vec<_> = pollers.map(|one| one.rank).collect();
    if report.verdict != Verdict::Deadlock || pollers.is_empty() {
        return None;
    }
    report.verdict = Verdict::Stalled;
    report.summary = format!("polling by {} can never succeed", report::ranks(pollers));
    Some(report)
}

/// The lines of `keel status` for a job of `size` ranks. They may hold the user's own text, so
/// show them as a [`Report`]'s evidence or through [`Inert`](crate::report::Inert).
pub fn status(size: u32, snapshots: &[Snapshot]) -> Vec<String> {
    let graph = WaitGraph::new(snapshots);
    let mut lines = overview(size, &graph);
    let mut detailed = graph.snapshots.clone();
    if detailed.len() > DETAILED_RANKS {
        detailed.sort_by_key(|one| {
            (one.peers.iter().all(|peer| peer.trouble.is_none()), !one.waits.is_empty())
        });
    }
    let rest = detailed.split_off(detailed.len().min(DETAILED_RANKS));
    lines.extend(detailed.into_iter().flat_map(|snapshot| details(snapshot, DETAILS)));
    if !rest.is_empty() {
        let rest = report::ranks(rest.iter().map(|one| one.rank));
        lines.push(format!("`keel status --rank RANK` has the details of {rest}"));
    }
    lines
}

/// All that one rank has told of itself, as [`status`] gives it.
pub fn rank_status(snapshot: &Snapshot) -> Vec<String> {
    details(snapshot, usize::MAX)
}

fn silent(size: u32, graph: &WaitGraph) -> Vec<Rank> {
    let of_other_jobs = graph.snapshots.iter().flat_map(|one| needed(one));
    (0..size)
        .map(Rank)
        .chain(of_other_jobs)
        .filter(|&rank| graph.snapshot(rank).is_none())
        .collect()
}

fn overview(size: u32, graph: &WaitGraph) -> Vec<String> {
    let rows: Vec<_> = graph.snapshots.iter().flat_map(|one| Row::of_rank(one)).collect();
    let running = graph.snapshots.iter().filter(|one| one.activity == Activity::Running);
    let mut lines = table(&rows, &running.map(|one| one.rank).collect::<Vec<_>>());
    let silent = silent(size, graph);
    if !silent.is_empty() {
        lines.push(format!(
            "{}: no answer; cut off, stopped, or held in a debugger?",
            report::ranks(silent)
        ));
    }
    lines.extend(legend(&graph.snapshots));
    lines
}

fn troubles(graph: &WaitGraph) -> Vec<String> {
    let links =
        graph.snapshots.iter().flat_map(|one| one.peers.iter().map(|peer| (one.rank, peer)));
    let troubled = links.filter(|(_, peer)| peer.trouble.is_some()).take(DETAILS);
    troubled.map(|(rank, peer)| format!("rank {rank}'s link {}", link(peer))).collect()
}

fn in_flight(graph: &WaitGraph) -> Vec<String> {
    let pairs = graph.snapshots.iter().filter_map(|one| {
        one.awaited().flat_map(|operation| &operation.needs).find_map(|need| match need {
            &Need::Rank(peer) if graph.in_flight(one.rank, peer) => {
                Some([one.rank.min(peer), one.rank.max(peer)])
            }
            _ => None,
        })
    });
    let pairs = pairs.collect::<BTreeSet<_>>().into_iter().take(DETAILS);
    pairs.map(|pair| format!("messages are in flight between {}", report::ranks(pair))).collect()
}

fn link(peer: &PeerState) -> String {
    let PeerState { rank, sent, processed, .. } = peer;
    let fabric = peer.fabric.map_or(String::new(), |fabric| format!(" over {fabric}"));
    let state = peer.trouble.as_deref().unwrap_or("up");
    let credits =
        peer.credits.map_or(String::new(), |left| format!(", {}", count(left.into(), "credit")));
    format!(
        "to rank {rank}{fabric}: {state}, {} sent, {processed} taken in{credits}",
        count(*sent, "frame")
    )
}

/// With no more than `most` lines of each kind.
fn details(snapshot: &Snapshot, most: usize) -> Vec<String> {
    let Snapshot { waits, pending, unmatched, events, .. } = snapshot;
    let process = snapshot.process.map_or(String::new(), |id| format!(", process {id}"));
    let mut lines = vec![format!("{}{process}", whereabouts(&[snapshot]))];
    let mut list = |heading: &str, total: u64, items: &mut dyn Iterator<Item = String>| {
        let mut items: Vec<_> = items.take(most).collect();
        if let more @ 1.. = total.saturating_sub(items.len() as u64) {
            items.push(format!("and {more} more"));
        }
        let headings = [heading].into_iter().chain(std::iter::repeat(""));
        lines.extend(headings.zip(items).map(|(heading, item)| format!("  {heading:13}{item}")));
    };
    for wait in waits {
        let age = wait.age.map_or(String::new(), |age| format!(" {} s", age.as_secs()));
        list(&format!("waits{age}"), 0, &mut std::iter::once(wait.to_string()));
    }
    list("pending", pending.total, &mut pending.items.iter().map(ToString::to_string));
    let message = |message: &Arrival| {
        format!("from rank {}: tag {}, {}", message.from, message.tag, count(message.bytes, "byte"))
    };
    list("unmatched", unmatched.total, &mut unmatched.items.iter().map(message));
    let mut peers: Vec<_> = snapshot.peers.iter().filter(|it| it.rank != snapshot.rank).collect();
    peers.sort_by_key(|peer| (peer.trouble.is_none(), !peer.busy));
    list("links", peers.len() as u64, &mut peers.iter().map(|peer| link(peer)));
    list("last events", 0, &mut events[events.len().saturating_sub(most)..].iter().cloned());
    lines
}
