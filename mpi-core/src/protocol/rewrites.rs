//! Tells whether a buffer has been written since it was last sent to a peer.
//!
//! A peer that copies the same bytes across processes again finds them in its own cache. Rewritten
//! ones must cross between the cores anyway, and may do that sooner in frames. A wrong guess costs
//! only time.

use crate::Buffer;
use fabric_trait::{Fabric, Rank};
use std::collections::VecDeque;

/// The words of a payload that are looked at, evenly apart.
const SAMPLES: usize = 4;
/// Enough for the faces, edges and corners of a block.
const MOST_REMEMBERED: usize = 32;

/// The last long payloads that might have gone either way, the newest first.
#[derive(Default)]
pub(crate) struct Rewrites(VecDeque<Sent>);

struct Sent {
    to: Rank,
    start: usize,
    sample: u64,
}

impl Rewrites {
    /// Notes a payload, and returns whether it has been sent from there before and has changed.
    fn is_rewritten(&mut self, to: Rank, payload: &[u8]) -> bool {
        let (start, sample) = (payload.as_ptr().addr(), sample_of(payload));
        if let Some(last) = self.0.iter_mut().find(|it| (it.to, it.start) == (to, start)) {
            return std::mem::replace(&mut last.sample, sample) != sample;
        }
        self.0.truncate(MOST_REMEMBERED - 1);
        self.0.push_front(Sent { to, start, sample });
        false
    }

    /// A receive writes the lines anew, even with the same bytes.
    pub(super) fn note_receive(&mut self, buffer: &Buffer) {
        let start = buffer.as_contiguous().map(|start| start.addr());
        for sent in self.0.iter_mut().filter(|sent| Some(sent.start) == start) {
            sent.sample = sent.sample.wrapping_add(1);
        }
    }

    /// Whether `fabric` would get the payload to `peer` sooner in frames than by a transfer.
    pub(super) fn prefers_frames(
        &mut self,
        fabric: &mut impl Fabric,
        peer: Rank,
        payload: &[u8],
    ) -> bool {
        let len = payload.len();
        fabric.prefers_frames(peer, len)
            || fabric.prefers_frames_if_fresh(peer, len) && self.is_rewritten(peer, payload)
    }
}

fn sample_of(payload: &[u8]) -> u64 {
    let words = payload.as_chunks().0;
    let apart = words.len() / SAMPLES;
    let samples = (0..SAMPLES).filter_map(|at| words.get(at * apart + apart / 2));
    samples.fold(0, |sum: u64, word| {
        // SAFETY: it is a reference. The read is volatile so that the compiler assumes nothing of
        // padding, which the program need not have written.
        let word = u64::from_ne_bytes(unsafe { std::ptr::read_volatile(word) });
        (sum ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(32)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const TO: Rank = Rank(1);

    #[test]
    fn only_a_buffer_that_was_changed_or_received_into_is_rewritten() {
        let (mut bytes, mut sent) = (vec![7; 4096], Rewrites::default());
        assert!(!sent.is_rewritten(TO, &bytes));
        assert!(!sent.is_rewritten(TO, &bytes));
        bytes[2048..].fill(8);
        assert!(sent.is_rewritten(TO, &bytes));
        assert!(!sent.is_rewritten(TO, &bytes[8..]));
        assert!(!sent.is_rewritten(TO, &bytes));
        sent.note_receive(&Buffer::empty());
        assert!(!sent.is_rewritten(TO, &bytes));
        // SAFETY: the bytes outlive the buffer.
        sent.note_receive(&unsafe { Buffer::contiguous(bytes.as_mut_ptr(), 1) });
        assert!(sent.is_rewritten(TO, &bytes));
        assert!(!sent.is_rewritten(TO, &bytes));
    }

    #[test]
    fn each_of_several_buffers_is_rewritten_for_each_peer_up_to_a_bound() {
        for (buffers, are_known) in [(MOST_REMEMBERED / 2, true), (MOST_REMEMBERED, false)] {
            let (mut bytes, mut sent) = (vec![0; 64 * buffers], Rewrites::default());
            for round in 0..3 {
                bytes.fill(round);
                for (payload, to) in bytes.chunks(64).flat_map(|it| [(it, TO), (it, Rank(2))]) {
                    assert_eq!(sent.is_rewritten(to, payload), round > 0 && are_known);
                }
            }
        }
    }

    #[test]
    fn a_payload_too_short_to_sample_is_never_rewritten() {
        let (mut bytes, mut sent) = ([0; 7], Rewrites::default());
        sent.is_rewritten(TO, &bytes);
        bytes.fill(1);
        assert!(!sent.is_rewritten(TO, &bytes));
    }
}
