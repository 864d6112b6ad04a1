//! The rounds that lead from a suspicion to a verdict, or to nothing.

use super::doubt;
use super::graph::WaitGraph;
use super::{Activity, Detail, Snapshot, prove, stall};
use crate::report::Report;

const LEFT_ALIVE: &str =
    "The job goes on. `keel status` shows more, and KEEL_STALL_WARNING sets when this is said.";

/// The round that is under way, with what the rounds before it found.
pub(super) enum Inquiry {
    /// Would anything be stuck even with nothing in flight? A long, correct wait ends here.
    Glance,
    FirstCount,
    /// It starts after the first has ended, so what both saw held at one instant.
    SecondCount(Vec<Snapshot>),
    /// The deadlock is proved, and only source lines are missing.
    Locate(Vec<Snapshot>),
    /// A rank has an objection, and the others can say what they called.
    DescribeMismatch,
    DescribeStall,
}

pub(super) enum Step {
    Next(Inquiry),
    Report(Report),
    /// A stall that every later inquiry may find again.
    Doubt(Report),
    Nothing,
}

impl Inquiry {
    pub fn detail(&self) -> Detail {
        match self {
            Self::Glance => Detail::Waits,
            Self::FirstCount | Self::SecondCount(_) => Detail::Counts,
            Self::Locate(_) | Self::DescribeMismatch | Self::DescribeStall => Detail::Everything,
        }
    }

    /// What follows from this round's `answers`, which are in rank order.
    pub fn conclude(self, size: u32, mut answers: Vec<Snapshot>) -> Step {
        let has_objection = answers.iter().any(|answer| answer.objection.is_some());
        let next = match self {
            Self::DescribeMismatch if has_objection => return verdict(&answers),
            Self::DescribeMismatch => None,
            _ if has_objection => Some(Self::DescribeMismatch),
            Self::Glance => any_stuck(&answers).then_some(Self::FirstCount),
            Self::FirstCount => any_stuck(&answers).then_some(Self::SecondCount(answers)),
            Self::SecondCount(first) => {
                answers
                    .iter_mut()
                    .for_each(|second| keep_unchanged(same_rank(&first, second), second));
                any_stuck(&answers).then_some(Self::Locate(answers))
            }
            Self::Locate(mut proof) => {
                proof.iter_mut().for_each(|proved| copy_sites(same_rank(&answers, proved), proved));
                return verdict(&proof);
            }
            Self::DescribeStall => {
                // The wait may have ended meanwhile.
                if answers.iter().all(|answer| answer.waits.is_empty()) {
                    return Step::Nothing;
                }
                return Step::Report(
                    stall(size, &doubt::for_the_program(&answers)).advice(LEFT_ALIVE),
                );
            }
        };
        next.map_or(Step::Nothing, Step::Next)
    }
}

fn verdict(snapshots: &[Snapshot]) -> Step {
    let proved = prove(&doubt::for_the_program(snapshots)).map(|it| Step::Report(it.report));
    let doubted = || doubt::but_for_signals(snapshots).map(|it| Step::Doubt(it.advice(LEFT_ALIVE)));
    proved.or_else(doubted).unwrap_or(Step::Nothing)
}

/// A deadlock that holds none of this job's ranks is for another job to find.
fn any_stuck(snapshots: &[Snapshot]) -> bool {
    let graph = WaitGraph::new(snapshots);
    snapshots.iter().any(|one| !one.rank.is_of_other_job() && graph.is_stuck(one.rank))
}

fn same_rank<'a>(snapshots: &'a [Snapshot], as_this: &Snapshot) -> Option<&'a Snapshot> {
    let at = snapshots.binary_search_by_key(&as_this.rank, |snapshot| snapshot.rank).ok()?;
    Some(&snapshots[at])
}

/// Turns whatever changed between two snapshots into a doubt.
fn keep_unchanged(first: Option<&Snapshot>, second: &mut Snapshot) {
    let stepping = |snapshot: &Snapshot| {
        let operations = snapshot.pending.items.iter();
        operations.filter(|operation| operation.action.has_steps()).cloned().collect::<Vec<_>>()
    };
    let same_waits = |first: &&Snapshot| {
        (first.activity, &first.waits) == (second.activity, &second.waits)
            && first.waking_signal == second.waking_signal
            && stepping(first) == stepping(second)
    };
    let Some(first) = first.filter(same_waits) else {
        second.activity = Activity::Running;
        return;
    };
    for peer in &mut second.peers {
        let before =
            first.peer(peer.rank).map(|before| (before.sent, before.processed, before.busy));
        peer.busy |= before != Some((peer.sent, peer.processed, false));
    }
}

fn copy_sites(located: Option<&Snapshot>, proved: &mut Snapshot) {
    let Some(located) = located else { return };
    for wait in &mut proved.waits {
        let same = located.waits.iter().find(|same| same.number == wait.number);
        wait.site = same.and_then(|same| same.site.clone());
    }
    proved.collectives.clone_from(&located.collectives);
    proved.sends.clone_from(&located.sends);
    proved.standard_send.clone_from(&located.standard_send);
}
