//! The ways for a frame to reach a peer: in the ring, in a block, or by non-temporal stores.

use super::{FULL_PAYLOAD, Outlet, Shm};
use crate::burst::Burst;
use crate::ccx;
use crate::doorbell::Doorbell;
use crate::ring::{Block, LINE, PAGE, is_of_few_lines};
use fabric_trait::{Full, Outgoing, Rank, bytes};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::compiler_fence;

/// A shorter frame comes sooner through the ring, whose next lines are asked for at each poll.
const SHORTEST_IN_BLOCK: usize = 2 * LINE + 1;

#[inline(always)]
fn fill(frame: &mut [u8], head: &[u64], payload: &[u8], in_chunks: bool) {
    let (front, rest) = frame.split_at_mut(size_of_val(head));
    Outgoing::new(head, &[]).gather(front);
    if in_chunks { bytes::copy_in_chunks(payload, rest) } else { bytes::copy(payload, rest) }
}

impl Shm {
    #[inline(never)]
    pub(super) fn post_long(
        &mut self,
        peer: Rank,
        head: &[u64],
        payload: &[u8],
    ) -> Result<(), Full> {
        let (len, in_chunks) = (size_of_val(head) + payload.len(), self.tuning.chunked_copy);
        if let Some(block) = self.reserve_block(peer, len) {
            return self.post_in_block(peer, block, |frame| fill(frame, head, payload, in_chunks));
        }
        let is_long = payload.len() >= self.tuning.non_temporal_from && size_of_val(head) <= LINE;
        if is_long && self.is_in_other_ccx(peer) {
            return self.post_non_temporal(peer, bytemuck::cast_slice(head), payload);
        }
        self.post_in_ring(
            peer,
            len,
            len,
            true,
            #[inline(always)]
            |frame| fill(frame, head, payload, in_chunks),
        )?;

        let is_whole = payload.len() >= FULL_PAYLOAD && !self.tuning.claim_full_frames;
        let gains = !is_of_few_lines(len) && !is_whole;
        self.claiming = gains.then_some(peer);
        Ok(())
    }

    #[inline(always)]
    fn reserve_block(&mut self, peer: Rank, len: usize) -> Option<Block> {
        if len < SHORTEST_IN_BLOCK {
            return None;
        }
        let outlet = self.outlets.get_mut(peer)?;
        outlet.ring.reserve_block(&mut self.inlets.get_mut(outlet.back?)?.ring, len)
    }

    #[inline(always)]
    fn post_in_block(
        &mut self,
        peer: Rank,
        block: Block,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<(), Full> {
        let (outlet, mut bytes) = (self.outlets.get_mut(peer).ok_or(Full)?, block.bytes());
        // SAFETY: a block is the sender's alone until it is published.
        fill(unsafe { bytes.as_mut() });
        outlet.ring.publish_block(block);
        if bytes.len() >= 2 * PAGE {
            // These come too slowly for cells to be worth asking for ahead.
            self.burst.end();
        }
        Self::after_publishing(&self.doorbell, &mut self.burst, outlet, bytes.len());
        Ok(())
    }

    /// `fill` is given `room` bytes, of which the frame is the last `len`.
    #[inline(always)]
    pub(super) fn post_in_ring(
        &mut self,
        peer: Rank,
        room: usize,
        len: usize,
        is_cached: bool,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<(), Full> {
        let outlet = self.outlets.get_mut(peer).ok_or(Full)?;
        // SAFETY: reserved bytes are the sender's alone until they are published.
        fill(unsafe { outlet.ring.reserve(room).ok_or(Full)?.as_mut() });
        let overwrite = is_cached && len >= self.tuning.overwrite_from;
        outlet.ring.publish(len, overwrite);
        Self::after_publishing(&self.doorbell, &mut self.burst, outlet, len);
        Ok(())
    }

    fn is_in_other_ccx(&mut self, peer: Rank) -> bool {
        let Some(Outlet { ring, distance, .. }) = self.outlets.get_mut(peer) else { return false };
        distance.sample(|| ring.catch_up());
        distance.is_far()
    }

    pub(super) fn post_non_temporal(
        &mut self,
        peer: Rank,
        head: &[u8],
        payload: &[u8],
    ) -> Result<(), Full> {
        self.claiming = None;
        let len = head.len() + payload.len();
        let fill = |lines: &mut [u8]| ccx::write_non_temporal(head, payload, lines);
        self.post_in_ring(peer, len.next_multiple_of(LINE), len, false, fill)
    }

    #[inline(always)]
    fn after_publishing(doorbell: &Doorbell, burst: &mut Burst, outlet: &Outlet, len: usize) {
        burst.add(&outlet.ring, len);
        // A full fence here would slow every send. Without one, a frame still in the store buffer
        // as the peer arms can miss its wake-up, which costs it one bounded sleep.
        compiler_fence(SeqCst);
        if outlet.segment.header().sleeping.load(Relaxed) != 0 {
            Self::wake(doorbell, outlet);
        }
    }

    #[cold]
    fn wake(doorbell: &Doorbell, outlet: &Outlet) {
        if outlet.segment.header().sleeping.swap(0, Relaxed) != 0 {
            doorbell.ring(outlet.address.identity);
        }
    }
}
