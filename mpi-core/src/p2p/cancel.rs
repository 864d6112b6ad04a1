//! Taking back an operation that has not been matched (MPI 4.1, section 3.8.4).

use super::P2p;
use super::request::{Operation, RequestId, Status};
use super::send::SendMode;
use super::wire::{self, Piece};
use crate::choice::Answer;
use fabric_trait::{Fabric, Rank, Step};

fn name(from: Rank, message: u32) -> u64 {
    u64::from(from.0) << 32 | u64::from(message)
}

impl<F: Fabric> P2p<F> {
    /// The request still completes, either as cancelled or as if this had not been called.
    pub fn cancel(&mut self, id: RequestId) {
        match self.requests.get_mut(id).map(|request| &mut request.operation) {
            // A schedule holds it to a source, whose message came first in the run that it repeats.
            Some(Operation::Receive(receive))
                if receive.wildcard.is_some() && receive.pattern.source().is_some() => {}
            Some(Operation::Receive(receive))
                if receive.fetch.is_none() && self.posted.withdraw(receive.pattern, id) =>
            {
                if let Some(number) = receive.wildcard {
                    self.note_answer(Answer::Cancelled { number });
                }
                self.complete(id, Status { cancelled: true, ..Status::default() });
            }
            // The receiver decides, since only it knows whether the message has been matched.
            Some(Operation::Send(send)) if !send.is_cleared => {
                // One that still waits for room must not complete before the receiver has decided.
                if !send.is_rts_sent {
                    send.mode = SendMode::Synchronous;
                }
                let (to, message) = (send.outbound.to, send.message);
                let cancel =
                    Piece { kind: wire::CANCEL, offset: message.into(), ..Piece::default() };
                self.send_piece(to, cancel, Step::Notice, message);
            }
            _ => {}
        }
    }

    pub(super) fn on_cancel(&mut self, from: Rank, cancel: &Piece) {
        let message = cancel.offset as u32;
        let withdrawn = self.unexpected.take_named(
            name(from, message),
            |it| name(it.arrival.from, it.arrival.message),
            |it| it.rts.is_some(),
        );
        if let Some((_, arrived)) = withdrawn
            && let Some(rts) = &arrived.rts
        {
            self.refund_unexpected(arrived.payload.len());
            let cancelled = Piece { kind: wire::CANCELLED, send: rts.send, ..Piece::default() };
            self.send_piece(from, cancelled, Step::Fin, message);
        }
    }
}
