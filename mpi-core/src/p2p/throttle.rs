//! Bounding what unexpected messages take.
//!
//! Past the receiver's budget for payloads, they wait at the sender, which copies small ones up to
//! a budget of its own. Past its budget for envelopes, each send waits for its match. Envelopes
//! always travel, so a program that relies on no buffering is never held up for good.

use super::request::{Operation, Owner, RequestId, Status};
use super::wire::{self, Piece};
use super::{P2p, Peer, Send};
use crate::config::Config;
use crate::datatype::Buffer;
use fabric_trait::{Fabric, Rank};

/// A payload this short takes no room beside its envelope, so it travels even under a throttle.
const FREE_PAYLOAD: usize = 32;

/// What a receiver can run short of.
#[derive(Clone, Copy)]
pub(crate) enum Budget {
    Payloads,
    Envelopes,
}

/// For each [`Budget`], whether a sender has been told that it is used up.
#[derive(Clone, Copy, Default)]
pub(crate) struct Throttle([bool; 2]);

#[derive(Default)]
pub(super) struct Budgets {
    /// The payload bytes of unexpected messages.
    held: usize,
    /// The bytes that the copies of throttled sends take.
    copied: usize,
    /// For each [`Budget`], the senders that are throttled.
    throttled: [Vec<Rank>; 2],
}

fn payload_cost(len: usize) -> usize {
    if len > FREE_PAYLOAD { len } else { 0 }
}

fn copy_cost(len: usize) -> usize {
    len + size_of::<Send>()
}

impl Throttle {
    pub fn is_on(self) -> bool {
        self.0 != [false; 2]
    }

    fn holds(self, budget: Budget) -> bool {
        self.0[budget as usize]
    }

    /// The budget that keeps a short send from being buffered, for a report.
    pub fn cause(self) -> Option<Budget> {
        [Budget::Envelopes, Budget::Payloads].into_iter().find(|&budget| self.holds(budget))
    }
}

impl Budgets {
    pub(super) fn charge_copy(&mut self, copy: &[u8]) {
        self.copied += copy_cost(copy.len());
    }

    pub(super) fn free_copy(&mut self, copy: &[u8]) {
        self.copied -= copy_cost(copy.len());
    }
}

impl Peer {
    /// The longest payload that travels with its envelope at present.
    pub(super) fn longest_carried(&self, config: &Config) -> usize {
        let longest = self.longest_eager(config);
        if self.throttled.is_on() { longest.min(FREE_PAYLOAD) } else { longest }
    }
}

impl<F: Fabric> P2p<F> {
    /// Counts a message that has just joined the unexpected ones with `len` bytes of payload.
    pub(super) fn charge_unexpected(&mut self, from: Rank, len: usize) {
        self.budgets.held += payload_cost(len);
        if payload_cost(len) > 0 && self.budgets.held > self.config().unexpected_budget {
            self.throttle(from, Budget::Payloads);
        }
        if self.unexpected.len() > self.config().envelope_budget {
            self.throttle(from, Budget::Envelopes);
        }
    }

    /// The same for one that has left them. Senders go on once half of a budget is free.
    pub(super) fn refund_unexpected(&mut self, len: usize) {
        self.budgets.held -= payload_cost(len);
        if self.budgets.held <= self.config().unexpected_budget / 2 {
            self.release_senders(Budget::Payloads);
        }
        if self.unexpected.len() <= self.config().envelope_budget / 2 {
            self.release_senders(Budget::Envelopes);
        }
    }

    fn throttle(&mut self, sender: Rank, budget: Budget) {
        if !self.peer(sender).throttling.holds(budget) {
            match budget {
                Budget::Payloads => self.journal.counters.throttles += 1,
                Budget::Envelopes => self.journal.counters.envelope_throttles += 1,
            }
            self.budgets.throttled[budget as usize].push(sender);
            self.tell_throttle(sender, budget, true);
        }
    }

    #[inline]
    fn release_senders(&mut self, budget: Budget) {
        while let Some(sender) = self.budgets.throttled[budget as usize].pop() {
            self.tell_throttle(sender, budget, false);
        }
    }

    fn tell_throttle(&mut self, to: Rank, budget: Budget, on: bool) {
        let peer = self.peer(to);
        peer.throttling.0[budget as usize] = on;
        let [payloads, envelopes] = peer.throttling.0.map(u64::from);
        let piece =
            Piece { kind: wire::THROTTLE, len: payloads, offset: envelopes, ..Piece::default() };
        self.send_notice(to, piece);
    }

    pub(super) fn on_throttle(&mut self, from: Rank, piece: &Piece) {
        let Some(peer) = self.peers.get_mut(from) else { return };
        peer.throttled = Throttle([piece.len != 0, piece.offset != 0]);
        peer.eager_bound = match peer.throttled.holds(Budget::Envelopes) {
            true => 0,
            false => peer.longest_carried(self.links.config()) + 1,
        };
    }

    /// Whether `id` is a send to a receiver that has no room for more envelopes.
    pub fn is_over_budget(&self, id: RequestId) -> bool {
        let Some(Operation::Send(send)) = self.requests.get(id).map(|it| &it.operation) else {
            return false;
        };
        self.peers.get(send.outbound.to).is_some_and(|it| it.throttled.holds(Budget::Envelopes))
    }

    /// Completes a send and returns another, of a copy, to take its place, if the budgets allow.
    pub(super) fn copy_throttled(&mut self, id: RequestId) -> Option<RequestId> {
        let budget = Some(self.config().send_budget).filter(|_| !self.is_over_budget(id))?;
        let send = self.requests.send_mut(id).filter(|send| send.registration.is_none())?;
        let total = self.budgets.copied + copy_cost(send.buffer.len());
        self.budgets.copied = Some(total).filter(|&total| total <= budget)?;
        let mut copy = send.buffer.to_vec();
        // SAFETY: the new send owns the copy, whose bytes never move, until it completes.
        let buffer = unsafe { Buffer::contiguous(copy.as_mut_ptr(), copy.len()) };
        let heir = Send { buffer, copy: Some(copy), ..*send };
        self.complete(id, Status::default());
        Some(self.requests.insert(Operation::Send(Box::new(heir)), Owner::Detached))
    }
}
