//! Bounding the payloads of unexpected messages. Past the receiver's budget, envelopes still
//! travel and payloads wait at the sender, which copies small ones up to a budget of its own.

use super::Send;
use super::wire::{self, Piece};
use crate::request::{Operation, Owner};
use crate::{Buffer, Engine, RequestId, Status};
use fabric_trait::{Fabric, Rank, Step};

/// A payload this short takes no room beside its envelope, so it travels even under a throttle.
const FREE_PAYLOAD: usize = 32;

#[derive(Default)]
pub(crate) struct Budgets {
    /// The payload bytes of unexpected messages.
    pub held: usize,
    /// The bytes that throttled sends have copied.
    pub copied: usize,
    throttling: Vec<Rank>,
}

fn cost(len: usize) -> usize {
    if len > FREE_PAYLOAD { len } else { 0 }
}

impl<F: Fabric> Engine<F> {
    pub(super) fn hold_payload(&mut self, from: Rank, len: usize) {
        self.budgets.held += cost(len);
        if cost(len) > 0
            && self.budgets.held > self.config().unexpected_budget
            && !self.peer(from).throttling
        {
            self.journal.counters.throttles += 1;
            self.budgets.throttling.push(from);
            self.tell_throttle(from, true);
        }
    }

    pub(super) fn forget_payload(&mut self, len: usize) {
        self.budgets.held -= cost(len);
        while self.budgets.held <= self.config().unexpected_budget / 2
            && let Some(peer) = self.budgets.throttling.pop()
        {
            self.tell_throttle(peer, false);
        }
    }

    fn tell_throttle(&mut self, to: Rank, on: bool) {
        let peer = self.peer(to);
        peer.throttling = on;
        let message = peer.messages_sent;
        let piece = Piece { kind: wire::THROTTLE, len: on.into(), ..Piece::default() };
        self.send_piece(to, piece, Step::Notice, message);
    }

    pub(super) fn on_throttle(&mut self, from: Rank, on: bool) {
        let limit = self.config().eager_limit;
        let peer = self.peer(from);
        peer.throttled = on;
        peer.eager_limit =
            limit.min(if on { FREE_PAYLOAD } else { peer.frame_size - wire::HEADER });
    }

    /// Completes a send and returns another, of a copy, to take its place, if the budget allows.
    pub(super) fn copy_aside(&mut self, id: RequestId) -> Option<RequestId> {
        let budget = self.config().send_budget;
        let send = self.requests.send_mut(id).filter(|send| send.registration.is_none())?;
        let len = send.buffer.len();
        self.budgets.copied = Some(self.budgets.copied + len).filter(|&total| total <= budget)?;
        let mut copy = vec![0; len];
        send.buffer.pack(0, &mut copy);
        // SAFETY: the new send owns the copy, whose bytes never move, until it completes.
        let buffer = unsafe { Buffer::contiguous(copy.as_mut_ptr(), len) };
        let heir = Send { buffer, copy: Some(copy), ..*send };
        self.complete(id, Status::default());
        Some(self.requests.insert(Operation::Send(Box::new(heir)), Owner::Detached))
    }
}
