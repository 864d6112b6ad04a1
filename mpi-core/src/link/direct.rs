//! A peer on a lossless fabric. Frames need no number, so only transfers have state.

use super::transfers::{Ended, Transfers};
use super::{Channel, Links, Route, TransferPath};
use crate::Buffer;
use crate::journal::Journal;
use fabric_trait::{Fabric, FabricError, Label, LinkError, Rank, Work, WorkId};
use std::collections::VecDeque;

pub(super) struct Direct {
    pub fabric: usize,
    pub transfers: Transfers,
    /// `None` once a transfer has been refused, as all later ones would be.
    pub path: Option<TransferPath>,
}

impl<F: Fabric> Links<F> {
    /// As [`Links::try_send`], for a frame of `head` and then some of a buffer's bytes.
    pub fn try_send_payload(
        &mut self,
        journal: &mut Journal,
        to: Rank,
        label: Label,
        head: &[u8],
        (buffer, offset, len): (&Buffer, usize, usize),
    ) -> bool {
        if let Some(start) = buffer.as_contiguous().filter(|_| len > 0) {
            assert!(offset + len <= buffer.len());
            // SAFETY: the bytes lie in the buffer, which its maker keeps valid.
            let payload = unsafe { std::slice::from_raw_parts(start.add(offset), len) };
            return self.try_gather(journal, to, label, head, payload);
        }
        self.try_send(journal, to, head.len() + len, label, |frame| {
            let (front, rest) = frame.split_at_mut(head.len());
            front.copy_from_slice(head);
            buffer.pack(offset, rest);
        })
    }

    /// Leaves the copying to the fabric, where the frame is not kept.
    #[inline]
    pub fn try_gather(
        &mut self,
        journal: &mut Journal,
        to: Rank,
        label: Label,
        head: &[u8],
        payload: &[u8],
    ) -> bool {
        if let Some(Channel { route: Route::Direct(direct), .. }) = self.channels.get(to) {
            let work = Work { id: WorkId(0), signalled: false, label };
            return self.shared.fabrics[direct.fabric]
                .post_gathered(to, head, payload, work)
                .is_ok();
        }
        self.try_send(journal, to, head.len() + payload.len(), label, |frame| {
            let (front, rest) = frame.split_at_mut(head.len());
            front.copy_from_slice(head);
            fabric_trait::bytes::copy(payload, rest);
        })
    }
}

impl Direct {
    /// Posts one piece at a time, so that a refusal leaves nothing in flight.
    pub fn pump(&mut self, peer: Rank, fabric: &mut impl Fabric) {
        if !self.transfers.is_moving()
            && let Some((piece, label)) = self.transfers.due(fabric.profile().max_transfer)
            // SAFETY: `Links::transfer`'s caller keeps the memory until the job has ended.
            && unsafe { fabric.transfer(peer, piece, Work { id: WorkId(0), signalled: true, label }) }
                .is_ok()
        {
            self.transfers.mark_posted(piece.len);
        }
    }

    pub fn on_completion(
        &mut self,
        result: Result<(), LinkError>,
        fabric: &impl Fabric,
        journal: &mut Journal,
        ended: &mut VecDeque<Ended>,
    ) {
        match result {
            Ok(()) => self.transfers.confirm(ended),
            Err(error) => {
                self.path = None;
                self.transfers.rewind();
                self.transfers.refuse_oldest(ended);
                let error = FabricError::new("copying across processes", error);
                journal.transfer_refused(fabric.profile().kind, error);
            }
        }
    }
}
