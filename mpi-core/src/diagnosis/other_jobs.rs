//! Takes a round of questions on to the other jobs that ranks wait for.
//!
//! The asker may know nothing of such a job. So its question travels through a rank that waits, to
//! the process that is waited for. That one asks its own job, and the answers go back the same way.
//! They may name more jobs, whose questions then travel one stage further.

use super::survey::Detail;
use super::{Need, Snapshot};
use crate::jobs::{Jobs, Name};
use crate::time::Instant;
use fabric_trait::Rank;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

/// A question or its answers, on the way along `path`. Each process there knows the next.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Routed {
    path: Vec<Name>,
    /// The place in it of the process that has the message.
    at: usize,
    pub(super) round: u32,
    pub(super) body: Body,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Body {
    Ask(Detail),
    Answer(Vec<Snapshot>),
}

pub(super) type Post = VecDeque<(Name, Routed)>;

impl Routed {
    /// Sends it on, or returns it if this is the end of its path.
    pub(super) fn pass_on(mut self, post: &mut Post) -> Option<Self> {
        let Some(&next) = self.path.get(self.at.saturating_add(1)) else { return Some(self) };
        self.at += 1;
        post.push_back((next, self));
        None
    }

    pub(super) fn answer(mut self, snapshots: Vec<Snapshot>, post: &mut Post) {
        self.path.reverse();
        Self { at: 0, body: Body::Answer(snapshots), ..self }.pass_on(post);
    }
}

/// The asker's side of one round.
pub(super) struct Reach {
    /// The numbering of all its answers.
    pub jobs: Jobs,
    asked: BTreeSet<Name>,
    /// By the process that is to answer.
    awaited: BTreeMap<Name, Instant>,
    /// Answers that have yet to be looked at, each with the path that it came by.
    fresh: Vec<(Vec<Name>, Vec<Snapshot>)>,
}

impl Reach {
    /// Begins with the answers of the asker's own job.
    pub fn new(jobs: Jobs, asker: Rank, answers: Vec<Snapshot>) -> Self {
        let (asked, fresh) = ([jobs.own().id].into(), vec![(vec![jobs.name_of(asker)], answers)]);
        Self { jobs, asked, awaited: BTreeMap::new(), fresh }
    }

    pub fn hear(&mut self, mut routed: Routed) {
        if let Body::Answer(snapshots) = routed.body
            && routed.path.first().is_some_and(|from| self.awaited.remove(from).is_some())
        {
            routed.path.reverse();
            self.fresh.push((routed.path, snapshots));
        }
    }

    /// Returns what has been heard, and asks the jobs that it names. `timeout` is how long a job of
    /// some size may take.
    pub fn advance(
        &mut self,
        (round, detail): (u32, Detail),
        (now, timeout): (Instant, impl Fn(u32) -> Duration),
        post: &mut Post,
    ) -> Vec<Snapshot> {
        self.awaited.retain(|_, deadline| *deadline > now);
        let mut heard = Vec::new();
        for (path, snapshots) in std::mem::take(&mut self.fresh) {
            for snapshot in snapshots {
                let Some(mut snapshot) = snapshot.renamed(&mut self.jobs) else { continue };
                // Only a job's own ranks can end it with their word alone.
                snapshot.objection.take_if(|_| snapshot.rank.is_of_other_job());
                for far in needed(&snapshot) {
                    let Some(job) = self.jobs.job_of(far).filter(|it| self.asked.insert(it.id))
                    else {
                        continue;
                    };
                    let stages = [snapshot.rank, far].map(|rank| self.jobs.name_of(rank));
                    let mut path = [&path[..], &stages].concat();
                    path.dedup();
                    self.awaited.insert(stages[1], now + timeout(job.size));
                    Routed { path, at: 0, round, body: Body::Ask(detail) }.pass_on(post);
                }
                heard.push(snapshot);
            }
        }
        heard
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.awaited.values().copied().min()
    }

    pub fn is_done(&self) -> bool {
        self.awaited.is_empty() && self.fresh.is_empty()
    }
}

/// Processes of other jobs that a rank waits for, or has objected to: at least one of each job.
pub(super) fn needed(snapshot: &Snapshot) -> Vec<Rank> {
    if snapshot.other_jobs.is_empty() {
        return Vec::new();
    }
    let mut needed: Vec<_> = snapshot.objection.iter().map(|it| it.from).collect();
    for need in snapshot.operations().flat_map(|operation| &operation.needs) {
        match need {
            Need::Rank(rank) => needed.push(*rank),
            Need::AnyOf(members) | Need::Entry { members, .. } => needed.extend(members.firsts()),
            Need::Release(lock) => needed.push(lock.target),
        }
    }
    needed.retain(|rank| rank.job() != snapshot.rank.job());
    needed
}
