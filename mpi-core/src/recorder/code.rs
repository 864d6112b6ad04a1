//! The words of a recording. Files hold them as they are, so their meaning never changes.
//!
//! A word is a 1 and then whole codes, from the highest bit down. A code is its [`Kind`] in unary,
//! and then a number in Elias's delta code. So the usual choices take from 1 to 8 bits.

use fabric_trait::Rank;

/// No number is larger, so that any code fits a word.
const LARGEST: u64 = 1 << 44;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    /// The next wildcard took the same source as the last. It has no number.
    SameSource,
    /// A test succeeded after so many had not.
    Hit,
    /// The next wildcard took this source.
    Source,
    /// Twice a place that was returned, and 1 if it is the first of its call.
    Returned,
    /// The next wildcard is so far from the one after the last, by [`zigzag`].
    Skip,
    /// The next bound is for this rank.
    Peer,
    EagerBound,
}

const KINDS: [Kind; 7] = {
    use Kind::*;
    [SameSource, Hit, Source, Returned, Skip, Peer, EagerBound]
};

/// A code, and how many bits it has.
#[inline(always)]
pub(super) fn encode(kind: Kind, number: u64) -> (u64, u32) {
    if kind == Kind::SameSource {
        return (1, 1);
    }
    let positive = number.min(LARGEST) + 1;
    let low = positive.ilog2();
    let len = 2 * (low + 1).ilog2() + 1 + low;
    (1 << len | u64::from(low + 1) << low | (positive ^ 1 << low), kind as u32 + 1 + len)
}

/// Distances near 0 are small numbers, either way.
pub(super) fn zigzag(distance: u32) -> u32 {
    distance << 1 ^ (distance >> 31).wrapping_neg()
}

/// What is left of a word.
struct Bits {
    word: u64,
    left: u32,
}

impl Bits {
    /// Reads `count` bits, and puts a 1 before them.
    fn after_a_one(&mut self, count: u64) -> Option<u64> {
        self.left = self.left.checked_sub(count.try_into().ok()?)?;
        Some(1 << count | self.word >> self.left & ((1 << count) - 1))
    }

    fn unary(&mut self) -> Option<u64> {
        (0..).find_map(|zeros| match self.after_a_one(1) {
            Some(0b10) => None,
            bit => Some(bit.and(Some(zeros))),
        })?
    }

    fn number(&mut self) -> Option<u64> {
        let zeros = self.unary()?;
        let len = self.after_a_one(zeros)?;
        Some(self.after_a_one(len - 1)? - 1)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Recorded {
    /// A wildcard receive or probe took this source, or was cancelled with [`crate::NOBODY`].
    Source { number: u32, source: u32 },
    /// A test succeeded, when so many since the last had not.
    Hit { misses: u64 },
    /// See [`crate::Answer::Returned`].
    Returned { index: u32, is_first: bool },
    /// Only standard sends shorter than `bytes` are buffered on their way to this rank.
    EagerBound { to: Rank, bytes: u32 },
}

/// Reads one rank's words, in order.
#[derive(Clone, Default)]
pub struct Decoder {
    wildcard: u32,
    source: u32,
    peer: u32,
}

impl Decoder {
    /// Returns `None` if no recorder writes such a word.
    pub fn read(&mut self, word: u64, mut each: impl FnMut(Recorded)) -> Option<()> {
        let mut bits = Bits { word, left: word.checked_ilog2()? };
        while bits.left > 0 {
            let kind = *KINDS.get(bits.unary()? as usize)?;
            let number = if kind == Kind::SameSource { self.source.into() } else { bits.number()? };
            let narrow = u32::try_from(number).ok();
            match kind {
                Kind::SameSource | Kind::Source => {
                    self.source = narrow?;
                    each(Recorded::Source { number: self.wildcard, source: self.source });
                    self.wildcard = self.wildcard.wrapping_add(1);
                }
                Kind::Hit => each(Recorded::Hit { misses: number }),
                Kind::Returned => {
                    let index = (number / 2).try_into().ok()?;
                    each(Recorded::Returned { index, is_first: number % 2 == 1 });
                }
                Kind::Skip => {
                    let distance = narrow? >> 1 ^ (narrow? & 1).wrapping_neg();
                    self.wildcard = self.wildcard.wrapping_add(distance);
                }
                Kind::Peer => self.peer = narrow?,
                Kind::EagerBound => {
                    each(Recorded::EagerBound { to: Rank(self.peer), bytes: narrow? })
                }
            }
        }
        Some(())
    }
}
