//! From a solved wait graph to a verdict and its words.

use super::calls::{Row, table};
use super::capture::UNNAMED;
use super::graph::WaitGraph;
use super::mismatch::{GROUP_ADVICE, collective_mismatch, left_early, objection, skipped};
use super::near_miss::{near_misses, overlooked_match};
use super::renaming::legend;
use super::{Action, Activity, Limit, Need, Snapshot};
use crate::collective::CollectiveKind;
use crate::report::{self, Check, Report, Verdict};
use fabric_trait::Rank;

/// Proof that a job cannot finish.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    pub report: Report,
    /// The ranks that wait for what will never come, in order. Those that only wait for them in
    /// `MPI_Finalize` are not among them.
    pub stuck: Vec<Rank>,
    /// Each waits for the next, and the last for the first.
    pub cycle: Vec<Rank>,
}

pub(super) const REPORT_IT: &str =
    "This is a fault in Keel, not in the program. Please report it with this text.";

/// Looks for ranks that can never go on, in snapshots that all held at one instant. The verdict is
/// `deadlock`, `mismatch` or `internal`. A rank with no snapshot counts as running.
pub fn prove(snapshots: &[Snapshot]) -> Option<Finding> {
    let graph = WaitGraph::new(snapshots);
    if let Some(mut report) = objection(&graph.snapshots) {
        report.evidence.extend(legend(&graph.snapshots));
        return Some(Finding { report, stuck: Vec::new(), cycle: Vec::new() });
    }
    let stuck: Vec<_> =
        graph.snapshots.iter().copied().filter(|one| graph.is_stuck(one.rank)).collect();
    let cycle = graph.cycle_from(stuck.first()?.rank);
    let mut report = if let Some(summary) = overlooked_match(&graph, &stuck) {
        let mut report = Report::new(Verdict::Internal, summary).advice(REPORT_IT);
        report.evidence = waits(&graph, &cycle);
        report
    } else {
        collective_mismatch(&graph.snapshots)
            .or_else(|| skipped_collective(&graph, &cycle))
            .or_else(|| short_collective(&graph, &stuck))
            .unwrap_or_else(|| deadlock(&graph, &stuck, &cycle))
    };
    report.evidence.extend(legend(&graph.snapshots));
    Some(Finding { report, stuck: stuck.iter().map(|one| one.rank).collect(), cycle })
}

fn skipped_collective(graph: &WaitGraph, cycle: &[Rank]) -> Option<Report> {
    let &[waiter, leaver] = cycle else { return None };
    skipped(&graph.snapshots, graph.snapshot(leaver)?, graph.stuck_in(waiter)?.action.collective()?)
}

fn short_collective(graph: &WaitGraph, stuck: &[&Snapshot]) -> Option<Report> {
    stuck.iter().find_map(|waiter| {
        let (operation, &Need::Rank(peer)) = graph.hopeless(waiter.rank).next()? else {
            return None;
        };
        let call = operation.action.collective()?;
        left_early(&graph.snapshots, waiter.rank, graph.snapshot(peer)?, call)
    })
}

/// Whether a wildcard is what `rank` is stuck in.
fn takes_any_source(graph: &WaitGraph, rank: Rank) -> bool {
    graph.stuck_in(rank).is_some_and(|it| matches!(it.action, Action::Receive { source: None, .. }))
}

fn deadlock(graph: &WaitGraph, stuck: &[&Snapshot], cycle: &[Rank]) -> Report {
    let last_call = |rank| graph.snapshot(rank).map_or("MPI_Finalize", Snapshot::last_call);
    let who = match *cycle {
        [only] => format!("rank {only} waits for itself"),
        [waiter, leaver] if !graph.is_stuck(leaver) && takes_any_source(graph, waiter) => {
            format!("rank {waiter} waits for any source, but all are in {}", last_call(leaver))
        }
        [waiter, leaver] if !graph.is_stuck(leaver) => {
            format!("rank {waiter} waits for rank {leaver}, which is in {}", last_call(leaver))
        }
        [_, _] => format!("{} wait for each other", report::ranks(cycle.iter().copied())),
        _ => format!("{} wait for each other in a cycle", report::ranks(cycle.iter().copied())),
    };
    let others_run = graph.snapshots.iter().any(|one| one.activity == Activity::Running);
    let between = if others_run { " between them" } else { "" };
    let mut report =
        Report::new(Verdict::Deadlock, format!("{who}, and no message is in flight{between}"));
    report.evidence = waits(graph, cycle);
    let has_unnamed = report.evidence.iter().any(|line| line.contains(UNNAMED));
    report.evidence.extend(lock_holder(graph, cycle));
    report.evidence.push(format!("cycle: {}", arrows(cycle)));
    let misses = near_misses(graph, stuck);
    if misses.is_empty() {
        report.advice.push(advice(graph, cycle));
    }
    report.evidence.extend(misses);
    report.advice.extend(limit(graph, cycle));
    if cycle.iter().filter_map(|&rank| graph.snapshot(rank)).any(lacks_line) {
        report.advice.push("Compile with -g to see source lines here.".to_owned());
    }
    if has_unnamed {
        report.advice.push("MPI_Comm_set_name gives a communicator its name here.".to_owned());
    }
    let is_standard = |it: &Action| matches!(it, Action::Send { limit: Some(_), .. });
    let senders = actions(graph, cycle).filter(|(_, action)| is_standard(action));
    let sends = senders.filter_map(|(rank, _)| graph.snapshot(rank)?.standard_send.clone());
    // The same one comes first, whichever rank made it.
    match sends.min() {
        Some(stack) => report.found_by(Check::Buffering, [stack]),
        None => report,
    }
}

/// Whether a wait is placed by its function, for want of debug information.
fn lacks_line(snapshot: &Snapshot) -> bool {
    let mut sites = snapshot.waits.iter().filter_map(|wait| wait.site.as_ref());
    sites.any(|site| site.starts_with("in ") && !site.contains(", from "))
}

/// The table of the ranks that are stuck or wait for those in `MPI_Finalize`.
fn waits(graph: &WaitGraph, cycle: &[Rank]) -> Vec<String> {
    let (held, free): (Vec<&Snapshot>, Vec<&Snapshot>) = (graph.snapshots.iter())
        .partition(|one| graph.is_stuck(one.rank) || one.activity == Activity::Finalizing);
    let mut lines = table(&held.into_iter().flat_map(Row::of_rank).collect::<Vec<_>>(), cycle);
    if !free.is_empty() {
        let ranks = report::ranks(free.iter().map(|one| one.rank));
        lines.push(format!("{ranks} can still go on, but cannot end these waits"));
    }
    lines
}

fn lock_holder(graph: &WaitGraph, cycle: &[Rank]) -> Option<String> {
    cycle.iter().zip(cycle.iter().cycle().skip(1)).find_map(|(&waiter, holder)| {
        let is_held = matches!(graph.hopeless(waiter).next()?.1, Need::Release(_));
        is_held.then(|| format!("rank {holder} holds the lock that rank {waiter} waits for"))
    })
}

pub(super) fn arrows(cycle: &[Rank]) -> String {
    let name = |rank: &Rank| format!("rank {rank}");
    let mut names: Vec<_> = match cycle {
        [first, second, third, _, _, _, _, .., last] => {
            vec![name(first), name(second), name(third), "...".to_owned(), name(last)]
        }
        _ => cycle.iter().map(name).collect(),
    };
    names.extend(cycle.first().map(name));
    names.join(" -> ")
}

/// What each rank of the cycle is stuck in.
fn actions<'a>(graph: &WaitGraph<'a>, cycle: &[Rank]) -> impl Iterator<Item = (Rank, &'a Action)> {
    cycle.iter().filter_map(|&rank| Some((rank, &graph.stuck_in(rank)?.action)))
}

fn advice(graph: &WaitGraph, cycle: &[Rank]) -> String {
    let any = |is: fn(&Action) -> bool| actions(graph, cycle).any(|(_, action)| is(action));
    let leaver = cycle.iter().find(|&&rank| !graph.is_stuck(rank));
    let sends = any(|action| matches!(action, Action::Send { .. }));
    let collective = actions(graph, cycle).find_map(|(rank, it)| Some((rank, it.collective()?)));
    if collective.is_some_and(|(_, call)| call.kind == CollectiveKind::CreateGroup) {
        GROUP_ADVICE.to_owned()
    } else if let Some((rank, call)) = collective {
        let next = cycle.iter().cycle().skip_while(|&&other| other != rank).nth(1);
        let has_called = |one: &&Snapshot| one.collective_calls().any(|it| it.place == call.place);
        let absent = next.and_then(|&next| graph.snapshot(next)).filter(|one| !has_called(one));
        let absent = absent.filter(|_| call.place.is_some());
        let absent =
            absent.map(|one| format!("Rank {} has not reached this {}. ", one.rank, call.call));
        absent.unwrap_or_default() + "Any collective may wait for all ranks of its communicator."
    } else if any(|action| matches!(action, Action::Lock(_))) {
        "Unlock a window before waiting for a rank that needs the lock, and take locks in one order."
            .to_owned()
    } else if any(|action| matches!(action, Action::Partitioned(_))) {
        "In each round, start both ends and give every partition to MPI_Pready before waiting."
            .to_owned()
    } else if any(|action| matches!(action, Action::Other(_))) {
        "Call MPI_Win_post before MPI_Win_start, and MPI_Win_complete before MPI_Win_wait."
            .to_owned()
    } else if let Some(leaver) = leaver {
        if sends {
            format!("Rank {leaver} never receives this message.")
        } else if takes_any_source(graph, cycle[0]) {
            "There are more receives than sends. Count both.".to_owned()
        } else {
            format!("Rank {leaver} never sent this message, or an earlier receive took it.")
        }
    } else if sends {
        "A send may wait for its receive. Post the receive first, or use MPI_Sendrecv.".to_owned()
    } else {
        "Each waits for a message that has not been sent. Let one send first, or use \
         MPI_Sendrecv."
            .to_owned()
    }
}

/// Names the setting without which a send of the cycle would have returned.
fn limit(graph: &WaitGraph, cycle: &[Rank]) -> Option<String> {
    cycle.iter().find_map(|&rank| {
        let limit = match graph.stuck_in(rank)?.action {
            Action::Send { limit, .. } => limit,
            Action::Collective(_) => graph.hopeless(rank).find_map(|(_, need)| match need {
                Need::Rank(peer) => graph.snapshot(rank)?.peer(*peer)?.limit,
                _ => None,
            }),
            _ => None,
        }?;
        let cause = match limit {
            Limit::Schedule => "this schedule chose so".to_owned(),
            Limit::Eager(bytes) => {
                format!("it is longer than the eager limit (KEEL_EAGER_LIMIT) of {bytes} bytes")
            }
            Limit::Unexpected(bytes) => {
                format!("unmatched messages have used up KEEL_UNEXPECTED_LIMIT ({bytes} bytes)")
            }
            Limit::Envelopes(most) => format!(
                "its receiver holds the {} that KEEL_UNEXPECTED_LIMIT allows",
                report::count(most, "unmatched message")
            ),
        };
        Some(format!(
            "Rank {rank}'s message is not buffered because {cause}. MPI promises no buffering."
        ))
    })
}
