//! One round of questions to a range of ranks. Answers flow back up the tree as they come.

use super::other_jobs::{Post, Reach};
use super::{Members, Message, Snapshot, tree};
use crate::jobs::Jobs;
use crate::time::Instant;
use fabric_trait::Rank;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::time::Duration;

/// How long a rank may take to answer before it is gone round.
pub(super) const TIMEOUT: Duration = Duration::from_millis(500);
/// The same where it may have to read debug information first.
const TIMEOUT_FOR_LINES: Duration = Duration::from_secs(2);

pub(super) type Outbox = VecDeque<(Rank, Message)>;

/// How much of a snapshot is wanted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Detail {
    /// Who waits for whom, which is enough to rule a deadlock out.
    Waits,
    /// Also messages and counts, which a proof needs.
    Counts,
    /// Also source lines and events, which a reader needs.
    Everything,
}

/// Why a round is held.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Occasion {
    Inquiry,
    /// The answers go into a stall report, so no rank need ask for another.
    Stall,
    /// The user asks, which must change nothing.
    Status,
}

/// What one round asks.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Question {
    pub(super) asker: Rank,
    pub(super) round: u32,
    pub(super) detail: Detail,
    pub(super) occasion: Occasion,
    /// Ranks that did not answer the round before.
    pub(super) silent: Members,
}

/// This rank's part in a round.
pub(super) struct Survey {
    pub question: Question,
    /// Where answers go, unless this rank is the asker and keeps them.
    parent: Option<Rank>,
    branches: Vec<Branch>,
    pub answers: BTreeMap<Rank, Box<Snapshot>>,
    /// For an asker whose own job has answered.
    pub reach: Option<Reach>,
    /// The numbering of jobs that the round before it used.
    pub jobs: Option<Jobs>,
}

/// In rank order.
pub(super) fn unboxed(answers: BTreeMap<Rank, Box<Snapshot>>) -> Vec<Snapshot> {
    answers.into_values().map(|answer| *answer).collect()
}

struct Branch {
    ranks: Range<u32>,
    deadline: Instant,
}

impl Survey {
    pub fn new(question: Question, parent: Option<Rank>) -> Self {
        Self {
            question,
            parent,
            branches: Vec::new(),
            answers: BTreeMap::new(),
            reach: None,
            jobs: None,
        }
    }

    fn timeout(&self) -> Duration {
        if self.question.detail == Detail::Everything { TIMEOUT_FOR_LINES } else { TIMEOUT }
    }

    pub fn ask(&mut self, ranks: Range<u32>, now: Instant, outbox: &mut Outbox) {
        for ranks in tree::branches(ranks, &self.question.silent) {
            let ask = Message::Ask { question: self.question.clone(), end: ranks.end };
            outbox.push_back((Rank(ranks.start), ask));
            self.branches.push(Branch { ranks, deadline: now + self.timeout() });
        }
    }

    /// Notes a word from the head of a branch, which `last` says has nothing more to send.
    pub fn hear(&mut self, from: Rank, last: bool, now: Instant) {
        let Some(at) = self.branches.iter().position(|branch| branch.ranks.start == from.0) else {
            return;
        };
        // It may have to wait out a silent rank on each level below it.
        let levels = 1 + tree::depth(self.branches[at].ranks.len());
        self.branches[at].deadline = now + self.timeout() * levels;
        if last {
            self.branches.swap_remove(at);
        }
    }

    /// Keeps a snapshot or sends it up. Call it last after any change: it also says when this
    /// rank has nothing more to send.
    pub fn pass_on(&mut self, snapshot: Option<Box<Snapshot>>, outbox: &mut Outbox) {
        let (Question { asker, round, .. }, last) = (&self.question, self.is_done());
        match (self.parent, snapshot) {
            (Some(parent), snapshot) if last || snapshot.is_some() => {
                let answer = Message::Answer { asker: *asker, round: *round, snapshot, last };
                outbox.push_back((parent, answer));
            }
            (None, Some(snapshot)) => drop(self.answers.insert(snapshot.rank, snapshot)),
            _ => {}
        }
    }

    /// Asks in their place for the ranks behind heads that have fallen silent.
    pub fn go_round(&mut self, now: Instant, outbox: &mut Outbox) {
        let late: Vec<_> = self.branches.extract_if(.., |branch| branch.deadline <= now).collect();
        if !late.is_empty() {
            for Branch { ranks, .. } in late {
                self.ask(ranks.start + 1..ranks.end, now, outbox);
            }
            self.pass_on(None, outbox);
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        let of_other_jobs = self.reach.as_ref().and_then(Reach::deadline);
        self.branches.iter().map(|branch| branch.deadline).chain(of_other_jobs).min()
    }

    /// Goes on to other jobs, once the asker's own has answered. Returns whether all is over.
    pub fn widen(&mut self, now: Instant, post: &mut Post) -> bool {
        if !self.is_done() {
            return false;
        }
        // Most jobs know no other.
        let is_alone = |answer: &Snapshot| answer.other_jobs.is_empty();
        if self.reach.is_none()
            && self.jobs.is_none()
            && self.answers.values().all(|it| is_alone(it))
        {
            return true;
        }
        let (each, Question { asker, round, detail, .. }) = (self.timeout(), &self.question);
        let reach = self.reach.get_or_insert_with(|| {
            let jobs =
                self.jobs.take().unwrap_or_else(|| Jobs::new(self.answers[asker].job.clone()));
            Reach::new(jobs, *asker, unboxed(std::mem::take(&mut self.answers)))
        });
        let timeout = |size: u32| each * (2 + tree::depth(size as usize));
        let heard = reach.advance((*round, *detail), (now, timeout), post);
        self.answers.extend(heard.into_iter().map(|snapshot| (snapshot.rank, snapshot.into())));
        reach.is_done()
    }

    pub fn is_done(&self) -> bool {
        self.branches.is_empty()
    }
}
