//! The receiving half of a peer's frames: what has arrived, and how much more the peer may send.

use super::sequence::Sequence;
use crate::Config;
use crate::planted::planted;

pub(super) enum Arrival {
    InOrder,
    Duplicate,
    /// An earlier frame's completion was lost.
    AfterGap,
}

pub(super) struct Credits {
    expected: Sequence,
    /// The acknowledgement and limit that the peer was last told.
    told: Sequence,
    limit: Sequence,
    asked: bool,
}

impl Credits {
    pub fn new(first: Sequence) -> Self {
        Self { expected: first, told: first, limit: first, asked: false }
    }

    pub fn expects(&self, sequence: Sequence) -> bool {
        sequence == self.expected
    }

    #[inline]
    pub fn arrive(&mut self, sequence: Sequence, config: &Config) -> Arrival {
        if self.expects(sequence) || planted!(config, IgnoreGap) && self.has_missed(sequence) {
            self.expected = sequence.plus(1);
            Arrival::InOrder
        } else if self.has_missed(sequence) {
            Arrival::AfterGap
        } else {
            Arrival::Duplicate
        }
    }

    /// Whether a frame before `sequence` never came.
    pub fn has_missed(&self, sequence: Sequence) -> bool {
        sequence.is_after(self.expected)
    }

    /// Makes an update urgent.
    pub fn ask(&mut self) {
        self.asked = true;
    }

    pub fn is_owed(&self) -> bool {
        self.asked || self.told != self.expected
    }

    /// Whether the peer has used half of its credit, or has asked.
    #[inline]
    pub fn is_urgent(&self) -> bool {
        let used = self.expected.since(self.told);
        self.asked || (used > 0 && 2 * used >= self.limit.since(self.told))
    }

    /// The acknowledgement and limit for a frame that is being posted. A limit never falls.
    #[inline]
    pub fn tell(&mut self, window: u32, config: &Config) -> (Sequence, Sequence) {
        let (before, limit) = (self.limit, self.expected.plus(window));
        if limit.is_after(self.limit) {
            self.limit = limit;
        }
        self.told = self.expected;
        self.asked = false;
        if planted!(config, CreditIncrements) {
            return (self.expected, Sequence(self.limit.since(before)));
        }
        (self.expected, self.limit)
    }
}
