//! Asks every rank for its state, along a tree that goes round silent ranks. It has no I/O.
//!
//! A rank that is asked for a range of ranks answers for the first, itself, and hands parts of the
//! rest on. Answers climb back the way the question came, so no rank talks to more than a few.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use fabric_trait::Rank;
use serde::{Deserialize, Serialize};

const FAN_OUT: u32 = 16;
/// How long a rank may take to answer before those behind it are asked directly.
const GO_ROUND_AFTER: Duration = Duration::from_millis(500);
const DEADLINE: Duration = Duration::from_secs(3);

/// Names a survey, and holds the ranks that its question passed through, the asker first.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Trail {
    number: u64,
    ranks: Vec<Rank>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Message<State> {
    Ask { trail: Trail, ranks: Range<u32> },
    Answer { trail: Trail, rank: Rank, state: State },
}

/// A question that this rank handed on, whose first rank has not answered.
struct Handed {
    trail: Trail,
    ranks: Range<u32>,
    deadline: Instant,
}

pub(crate) struct Survey<State> {
    me: Rank,
    size: u32,
    handed: Vec<Handed>,
    /// Questions that wait for this rank's own state.
    owed: Vec<Trail>,
    number: u64,
    /// The answers to this rank's own survey, and its deadline.
    own: Option<(BTreeMap<Rank, State>, Instant)>,
    outbox: Vec<(Rank, Message<State>)>,
}

impl<State: Clone> Survey<State> {
    pub fn new(me: Rank, size: u32) -> Self {
        let (handed, owed, outbox) = Default::default();
        Self { me, size, handed, owed, number: 0, own: None, outbox }
    }

    /// Starts a survey, unless one is under way.
    pub fn begin(&mut self, now: Instant) {
        if self.own.is_none() {
            self.number += 1;
            self.own = Some((BTreeMap::new(), now + DEADLINE));
            self.hand_on(&Trail { number: self.number, ranks: vec![self.me] }, 0..self.size, now);
        }
    }

    fn hand_on(&mut self, trail: &Trail, ranks: Range<u32>, now: Instant) {
        let part = (ranks.len() as u32).div_ceil(FAN_OUT).max(1);
        for first in ranks.clone().step_by(part as usize) {
            let (trail, ranks) = (trail.clone(), first..ranks.end.min(first + part));
            let ask = Message::Ask { trail: trail.clone(), ranks: ranks.clone() };
            self.outbox.push((Rank(first), ask));
            self.handed.push(Handed { trail, ranks, deadline: now + GO_ROUND_AFTER });
        }
    }

    pub fn receive(&mut self, message: Message<State>, now: Instant) {
        match message {
            Message::Ask { mut trail, ranks } => {
                self.owed.push(trail.clone());
                trail.ranks.push(self.me);
                self.hand_on(&trail, self.me.0 + 1..ranks.end.min(self.size), now);
            }
            Message::Answer { mut trail, rank, state } => {
                self.handed.retain(|handed| handed.ranks.start != rank.0 || handed.trail != trail);
                trail.ranks.pop();
                if !trail.ranks.is_empty() {
                    self.pass_back(trail, rank, state);
                } else if let Some((answers, _)) = &mut self.own
                    && trail.number == self.number
                {
                    answers.insert(rank, state);
                }
            }
        }
    }

    fn pass_back(&mut self, trail: Trail, rank: Rank, state: State) {
        if let Some(&to) = trail.ranks.last() {
            self.outbox.push((to, Message::Answer { trail, rank, state }));
        }
    }

    pub fn wants_own_state(&self) -> bool {
        !self.owed.is_empty()
    }

    pub fn give_own_state(&mut self, state: &State) {
        for trail in std::mem::take(&mut self.owed) {
            self.pass_back(trail, self.me, state.clone());
        }
    }

    /// Goes round ranks that are late. Returns the answers to this rank's survey when it is over.
    pub fn tick(&mut self, now: Instant) -> Option<Vec<State>> {
        let late: Vec<_> = self.handed.extract_if(.., |handed| handed.deadline <= now).collect();
        for Handed { trail, ranks, .. } in late {
            self.hand_on(&trail, ranks.start + 1..ranks.end, now);
        }
        let size = self.size as usize;
        let over =
            self.own.take_if(|(answers, deadline)| answers.len() == size || *deadline <= now);
        over.map(|(answers, _)| answers.into_values().collect())
    }

    /// What to send. A message may be for this rank itself.
    pub fn take_messages(&mut self) -> Vec<(Rank, Message<State>)> {
        std::mem::take(&mut self.outbox)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    /// Who answers a survey from `asker`, how long it takes, and the most peers any rank calls.
    fn survey(size: u32, asker: u32, silent: Range<u32>) -> (Vec<u32>, Duration, usize) {
        let mut ranks: Vec<_> = (0..size).map(|rank| Survey::new(Rank(rank), size)).collect();
        let mut called = vec![BTreeSet::new(); size as usize];
        let start = Instant::now();
        ranks[asker as usize].begin(start);
        for elapsed in (0..400).map(|step| Duration::from_millis(10) * step) {
            let mut wire = Vec::new();
            for rank in &mut ranks {
                if let Some(answers) = rank.tick(start + elapsed) {
                    return (answers, elapsed, called.iter().map(BTreeSet::len).max().unwrap());
                }
                rank.give_own_state(&{ rank.me.0 });
                let messages = rank.take_messages();
                called[rank.me.index()].extend(messages.iter().map(|(to, _)| *to));
                wire.extend(messages);
            }
            for (to, message) in wire.into_iter().filter(|(to, _)| !silent.contains(&to.0)) {
                ranks[to.index()].receive(message, start + elapsed);
            }
        }
        panic!("the survey never ended");
    }

    #[test]
    fn all_ranks_answer_and_none_calls_many() {
        for (size, asker) in [(1, 0), (2, 1), (17, 5), (5000, 4321)] {
            let (answers, time, most_called) = survey(size, asker, 0..0);
            assert_eq!(answers, (0..size).collect::<Vec<_>>());
            assert!(time < GO_ROUND_AFTER);
            assert!(most_called <= 2 * FAN_OUT as usize + 1, "{most_called}");
        }
    }

    #[test]
    fn a_silent_host_hides_nobody_behind_it() {
        let (answers, time, _) = survey(5000, 700, 0..128);
        assert_eq!(answers, (128..5000).collect::<Vec<_>>());
        assert_eq!(time, DEADLINE);
    }
}
