//! How a long frame best reaches a peer's core.
//!
//! Between the core complexes of an AMD processor, taking a line back from its last reader is so
//! slow that a way round the caches, through memory, is twice as fast. Which cores share a complex
//! is measured, because a virtual machine is told wrongly, and is moved as it runs.

use fabric_trait::bytes::{self, Processor};
use std::time::{Duration, Instant};

/// A line from the same complex comes in about 25 ns, and from another in over 90.
const FAR: Duration = Duration::from_nanos(60);
const FRAMES_PER_SAMPLE: u8 = 32;
/// One slow sample may be an interrupt, so it takes more than that to change sides.
const MOST_EVIDENCE: i8 = 3;

/// What [`Distance::shortest_copied`] is where no distance is measured.
pub const SHORTEST_COPIED: usize = 48 << 10;

/// Shorter payloads gain nothing by going round the caches.
pub const SHORTEST_STREAM: usize = 1 << 10;

pub struct Distance {
    evidence_of_far: i8,
    frames_until_sample: u8,
}

impl Default for Distance {
    fn default() -> Self {
        Self { evidence_of_far: -1, frames_until_sample: 0 }
    }
}

impl Distance {
    pub fn is_far(&self) -> bool {
        self.evidence_of_far > 0
    }

    /// The shortest payload for which a copy across processes beats two through the ring.
    ///
    /// Within a complex of Zen 5 the ring is twice as quick at any length, since the kernel pins
    /// each page that it copies. The longest still go that way, which takes less of the sender.
    pub fn shortest_copied(&self) -> usize {
        match Processor::here() {
            Processor::AmdFromZen5 if !self.is_far() => 8 << 20,
            Processor::AmdFromZen5 | Processor::AmdBeforeZen5 => 128 << 10,
            Processor::Other => SHORTEST_COPIED,
        }
    }

    /// Whether a payload of at least [`SHORTEST_STREAM`] bytes gains by going round the caches.
    pub fn streams(&self, len: usize) -> bool {
        self.is_far() && (len >= 2 * SHORTEST_STREAM || Processor::here() == Processor::AmdFromZen5)
    }

    /// Now and then times `fetch`, which loads a line and says whether the peer had written it.
    pub fn sample(&mut self, fetch: impl FnOnce() -> bool) {
        if self.frames_until_sample > 0 || !has_core_complexes() {
            self.frames_until_sample = self.frames_until_sample.saturating_sub(1);
            return;
        }
        let (before, began) = (Instant::now(), Instant::now());
        let crossed = fetch();
        let took = began.elapsed().saturating_sub(began - before);
        if crossed {
            self.weigh(took > FAR);
        }
    }

    fn weigh(&mut self, is_far: bool) {
        let evidence = self.evidence_of_far + if is_far { 2 } else { -2 };
        self.evidence_of_far = evidence.clamp(-MOST_EVIDENCE, MOST_EVIDENCE);
        if self.evidence_of_far.abs() == MOST_EVIDENCE {
            self.frames_until_sample = FRAMES_PER_SAMPLE;
        }
    }
}

fn has_core_complexes() -> bool {
    Processor::here() != Processor::Other
}

/// Copies between slices of one length, into the cache.
#[inline]
pub fn copy(from: &[u8], to: &mut [u8]) {
    /// Past this, glibc uses `rep movsb`, which Zen 5 is slow to start.
    const VECTORISED: usize = 2 << 10;
    let is_brief = (VECTORISED + 1..=3 * VECTORISED).contains(&from.len());
    if is_brief && Processor::here() == Processor::AmdFromZen5 {
        for (from, to) in from.chunks(VECTORISED).zip(to.chunks_mut(VECTORISED)) {
            to.copy_from_slice(from);
        }
    } else {
        bytes::copy(from, to);
    }
}

/// Copies between slices of one length, round the caches.
#[cfg(target_arch = "x86_64")]
pub fn stream(from: &[u8], to: &mut [u8]) {
    use crate::ring::LINE;
    use std::arch::x86_64::{__m128i, _mm_loadu_si128, _mm_sfence, _mm_stream_si128};
    assert_eq!(from.len(), to.len());
    let start = to.as_ptr().align_offset(LINE).min(to.len());
    let end = start + (to.len() - start) / LINE * LINE;
    // The ends go first, so that their lines are fetched while the middle streams.
    to[..start].copy_from_slice(&from[..start]);
    to[end..].copy_from_slice(&from[end..]);
    let (from, to) = (from[start..end].chunks_exact(LINE), to[start..end].chunks_exact_mut(LINE));
    for (from, to) in from.zip(to) {
        let (from, to) = (from.as_ptr().cast::<__m128i>(), to.as_mut_ptr().cast::<__m128i>());
        for part in 0..LINE / size_of::<__m128i>() {
            // SAFETY: both are a whole line, `to` is aligned, and nothing reads it before the fence.
            unsafe { _mm_stream_si128(to.add(part), _mm_loadu_si128(from.add(part))) };
        }
    }
    // SAFETY: every x86-64 has the fence. It orders the stores before the frame's stamp.
    unsafe { _mm_sfence() };
}

#[cfg(not(target_arch = "x86_64"))]
pub fn stream(from: &[u8], to: &mut [u8]) {
    to.copy_from_slice(from);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stream_copies_its_bytes_and_no_others_at_every_alignment() {
        let from: Vec<u8> = (1..=255).collect();
        for (offset, len) in (0..64).flat_map(|at| [0, 1, 63, 64, 65, 200].map(|len| (at, len))) {
            let (mut streamed, mut copied) = ([0; 300], [0; 300]);
            stream(&from[3..][..len], &mut streamed[offset..][..len]);
            copied[offset..][..len].copy_from_slice(&from[3..][..len]);
            assert_eq!(streamed, copied);
        }
    }

    #[test]
    fn one_odd_sample_does_not_change_sides_but_two_do() {
        let mut distance = Distance::default();
        let sides = [false, true, false, true, true, true, false, false].map(|sample| {
            distance.weigh(sample);
            distance.is_far()
        });
        assert_eq!(sides, [false, false, false, false, true, true, true, false]);
    }
}
