//! One frame of payload that follows its announcement unasked, on one host.
//!
//! The sender would otherwise idle until the pull came. A receiver that has not matched the
//! message by then drops the frame, so it takes no room, and says in its pull whether it will.

use super::wire::{self, Piece};
use crate::{Engine, RequestId};
use fabric_trait::{Fabric, Label, Rank, Step};

/// What becomes of the frame that may follow a peer's last announcement.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Ahead {
    /// It would be for the message with this number.
    Expected(u32),
    Welcome(RequestId),
    Past,
}

impl<F: Fabric> Engine<F> {
    /// Follows an announcement that carried `offset` bytes with as many again, if there is room.
    pub(super) fn send_ahead(&mut self, to: Rank, id: RequestId, offset: usize) {
        let Some(send) = self.requests.send_mut(id) else { return };
        let len = offset.min(send.buffer.len() - offset);
        let piece =
            Piece { kind: wire::AHEAD, offset: offset as u64, len: len as u64, ..Piece::default() };
        let label = Label { message: send.message, step: Step::Data, attempt: 0 };
        let (head, payload) = (bytemuck::bytes_of(&piece), (&send.buffer, offset, len));
        if len > 0
            && self.links.is_direct(to)
            && self.links.try_send_payload(&mut self.journal, to, label, head, payload)
        {
            send.ahead = len;
            self.peer(to).frames_sent += 1;
        }
    }

    /// Keeps the frame for the receive `id`, unless it is too late for that.
    pub(super) fn welcome_ahead(&mut self, from: Rank, message: u32, id: RequestId) -> bool {
        let ahead = &mut self.peer(from).ahead;
        let is_in_time = *ahead == Ahead::Expected(message);
        if is_in_time {
            *ahead = Ahead::Welcome(id);
        }
        is_in_time
    }

    pub(super) fn on_ahead(&mut self, from: Rank, piece: Piece, bytes: &[u8]) -> Option<()> {
        let Ahead::Welcome(id) = std::mem::replace(&mut self.peer(from).ahead, Ahead::Past) else {
            return Some(());
        };
        // A receive that is too short wants less.
        let wanted = self.requests.receive_mut(id)?.buffer.len() as u64;
        let len = piece.len.min(wanted.checked_sub(piece.offset)?);
        self.on_data(from, &Piece { receive: id.0, len, ..piece }, Some(bytes))
    }
}
