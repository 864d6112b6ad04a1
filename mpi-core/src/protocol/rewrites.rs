//! Tells whether a buffer has been written since it was last sent to a peer.
//!
//! A peer that copies the same bytes across processes again finds them in its own cache. Rewritten
//! ones must cross between the cores anyway, and may do that sooner in frames. A wrong guess costs
//! only time.

use crate::Buffer;
use fabric_trait::{Fabric, Rank};

/// The words of a payload that are looked at, evenly apart.
const SAMPLES: usize = 4;

/// The last long payload sent to a peer.
#[derive(Clone, Copy, Default)]
pub(super) struct LastPayload {
    start: usize,
    sample: u64,
}

impl LastPayload {
    /// Notes the next payload, and returns whether it lies where the last did and has changed.
    fn is_rewritten(&mut self, payload: &[u8]) -> bool {
        let words = payload.as_chunks().0;
        let apart = words.len() / SAMPLES;
        let samples = (0..SAMPLES).filter_map(|at| words.get(at * apart + apart / 2));
        let sample = samples.fold(0, |sum: u64, word| {
            (sum ^ u64::from_ne_bytes(*word)).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(32)
        });
        let last = std::mem::replace(self, Self { start: payload.as_ptr().addr(), sample });
        last.start == self.start && last.sample != sample
    }

    /// A receive writes the lines anew, even with the same bytes.
    pub fn note_receive(&mut self, buffer: &Buffer) {
        if buffer.as_contiguous().is_some_and(|start| start.addr() == self.start) {
            self.sample = self.sample.wrapping_add(1);
        }
    }

    /// Whether `fabric` would get the payload to `peer` sooner in frames than by a transfer.
    pub fn prefers_frames(&mut self, fabric: &mut impl Fabric, peer: Rank, payload: &[u8]) -> bool {
        fabric.prefers_frames(peer, payload.len())
            || fabric.prefers_frames_if_fresh(peer, payload.len()) && self.is_rewritten(payload)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_buffer_that_was_changed_or_received_into_is_rewritten() {
        let (mut bytes, mut last) = (vec![7; 4096], LastPayload::default());
        assert!(!last.is_rewritten(&bytes));
        assert!(!last.is_rewritten(&bytes));
        bytes[2048..].fill(8);
        assert!(last.is_rewritten(&bytes));
        assert!(!last.is_rewritten(&bytes[8..]));
        assert!(!last.is_rewritten(&bytes));
        last.note_receive(&Buffer::empty());
        assert!(!last.is_rewritten(&bytes));
        // SAFETY: the bytes outlive the buffer.
        last.note_receive(&unsafe { Buffer::contiguous(bytes.as_mut_ptr(), 1) });
        assert!(last.is_rewritten(&bytes));
        assert!(!last.is_rewritten(&bytes));
    }

    #[test]
    fn a_payload_too_short_to_sample_is_never_rewritten() {
        let mut last = LastPayload::default();
        let mut bytes = [0; 7];
        last.is_rewritten(&bytes);
        bytes.fill(1);
        assert!(!last.is_rewritten(&bytes));
    }
}
