//! The end of a job: a drain, and then a barrier. That runs up and down a tree on the control
//! channel, so that a rank serves recovery for as long as any other may need it.

use crate::config::Config;
use crate::p2p::RequestId;
use crate::time::Instant;
use fabric_trait::Rank;
use serde::{Deserialize, Serialize};
use std::collections::VecDeque;

const FAN_OUT: u32 = 16;

/// The name of the call in which a process finalizes if it may start sessions until it exits.
pub const EXIT: &str = "exit";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FinalizeMessage {
    /// The sender and all ranks below it have had everything acknowledged.
    Arrived,
    Heard,
    Release,
    Left,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    Running,
    Gathering,
    Arriving { again: Instant },
    Waiting,
    Releasing { again: Instant, tries: u32 },
    Over,
}

/// How far a rank has come towards its end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stage {
    Running,
    Draining,
    InBarrier,
    Released,
}

pub(crate) struct Barrier {
    phase: Phase,
    parent: Option<Rank>,
    /// A child leaves as it answers `Release`, so a lost answer is never repeated and the tries
    /// must end. They last as long as a host may be silent.
    most_tries: u32,
    not_arrived: Vec<Rank>,
    not_left: Vec<Rank>,
    outbox: VecDeque<(Rank, FinalizeMessage)>,
    /// That of `MPI_Finalize`, while it is under way.
    request: Option<RequestId>,
}

impl Barrier {
    pub fn new(config: &Config) -> Self {
        let first = config.rank.0.saturating_mul(FAN_OUT).saturating_add(1);
        let children: Vec<_> =
            (first..first.saturating_add(FAN_OUT).min(config.size)).map(Rank).collect();
        Self {
            phase: Phase::Running,
            most_tries: config.path_deadline.div_duration_f32(config.control_retry) as u32,
            parent: config.rank.0.checked_sub(1).map(|before| Rank(before / FAN_OUT)),
            not_arrived: children.clone(),
            not_left: children,
            outbox: VecDeque::new(),
            request: None,
        }
    }

    #[inline(always)]
    pub fn request(&self) -> Option<RequestId> {
        self.request
    }

    pub fn set_request(&mut self, request: Option<RequestId>) {
        self.request = request;
    }

    #[inline]
    pub fn stage(&self) -> Stage {
        match (self.phase, self.request) {
            (Phase::Running, None) => Stage::Running,
            (Phase::Running, Some(_)) => Stage::Draining,
            (Phase::Over, _) => Stage::Released,
            _ => Stage::InBarrier,
        }
    }

    pub fn has_output(&self) -> bool {
        !self.outbox.is_empty()
    }

    pub fn next_message(&mut self) -> Option<(Rank, FinalizeMessage)> {
        self.outbox.pop_front()
    }

    pub fn enter(&mut self) {
        self.phase = Phase::Gathering;
        self.settle();
    }

    pub fn on_message(&mut self, from: Rank, message: FinalizeMessage) {
        match (message, self.phase) {
            (FinalizeMessage::Arrived, _) => {
                self.not_arrived.retain(|&child| child != from);
                self.send(from, FinalizeMessage::Heard);
            }
            (FinalizeMessage::Heard, Phase::Arriving { .. }) => self.phase = Phase::Waiting,
            (FinalizeMessage::Heard, _) => {}
            (FinalizeMessage::Release, _) => {
                self.send(from, FinalizeMessage::Left);
                self.on_peer_left(from);
            }
            (FinalizeMessage::Left, _) => self.on_peer_left(from),
        }
        self.settle();
    }

    /// A peer that has finalized stands for the last word that it sent.
    pub fn on_peer_left(&mut self, peer: Rank) {
        self.not_left.retain(|&child| child != peer);
        if Some(peer) == self.parent
            && matches!(self.phase, Phase::Arriving { .. } | Phase::Waiting)
        {
            self.phase = Phase::Releasing { again: Instant(0), tries: 0 };
        }
        self.settle();
    }

    #[inline]
    pub fn deadline(&self) -> Instant {
        match self.phase {
            Phase::Arriving { again } | Phase::Releasing { again, .. } => again,
            _ => Instant::NEVER,
        }
    }

    pub fn tick(&mut self, config: &Config, now: Instant) {
        let next = now + config.control_retry;
        match (self.phase, self.parent) {
            (Phase::Arriving { again }, Some(parent)) if now >= again => {
                self.send(parent, FinalizeMessage::Arrived);
                self.phase = Phase::Arriving { again: next };
            }
            (Phase::Releasing { again, tries }, _) if now >= again => {
                for child in self.not_left.clone() {
                    self.send(child, FinalizeMessage::Release);
                }
                self.phase = Phase::Releasing { again: next, tries: tries + 1 };
                self.settle();
            }
            _ => {}
        }
    }

    fn settle(&mut self) {
        if self.phase == Phase::Gathering && self.not_arrived.is_empty() {
            self.phase = match self.parent {
                Some(_) => Phase::Arriving { again: Instant(0) },
                None => Phase::Releasing { again: Instant(0), tries: 0 },
            };
        }
        if let Phase::Releasing { tries, .. } = self.phase
            && (self.not_left.is_empty() || tries > self.most_tries)
        {
            self.phase = Phase::Over;
        }
    }

    fn send(&mut self, to: Rank, message: FinalizeMessage) {
        self.outbox.push_back((to, message));
    }
}
