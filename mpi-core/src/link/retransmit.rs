//! The sending half of a peer's frames: each is kept until the peer acknowledges it.

use super::sequence::Sequence;
use crate::config::Config;
use crate::planted::planted;
use fabric_trait::{Label, Outgoing};
use std::collections::VecDeque;

pub(super) struct Unacknowledged {
    pub label: Label,
    pub bytes: Vec<u8>,
}

#[derive(Default)]
pub(super) struct RetransmitQueue {
    /// Those from `oldest` up to `end`, after any that are acknowledged and not yet recycled.
    frames: VecDeque<Unacknowledged>,
    oldest: Sequence,
    end: Sequence,
    /// The next to post on the present link.
    next: Sequence,
    limit: Sequence,
}

/// Buffers of acknowledged frames, shared by all peers, so that steady traffic allocates nothing.
#[derive(Default)]
pub(super) struct Spares(Vec<Vec<u8>>);

impl Spares {
    const MOST: usize = 256;

    pub fn copy_of(&mut self, frame: Outgoing<'_>) -> Vec<u8> {
        let mut bytes = self.0.pop().unwrap_or_default();
        bytes.resize(frame.size(), 0);
        frame.gather(&mut bytes);
        bytes
    }

    pub fn give(&mut self, bytes: Vec<u8>) {
        if self.0.len() < Self::MOST {
            self.0.push(bytes);
        }
    }
}

impl RetransmitQueue {
    pub fn new(first: Sequence) -> Self {
        Self { frames: VecDeque::new(), oldest: first, end: first, next: first, limit: first }
    }

    pub fn unacknowledged(&self) -> u32 {
        self.end.since(self.oldest)
    }

    pub fn is_all_posted(&self) -> bool {
        self.next == self.end
    }

    fn place_of_next(&self) -> usize {
        self.frames.len() - self.end.since(self.next) as usize
    }

    /// How far the next frame is past the oldest that the peer may not have handled.
    pub fn in_flight(&self) -> u32 {
        self.next.since(self.oldest)
    }

    pub fn oldest(&self) -> Sequence {
        self.oldest
    }

    /// That of the oldest frame that the peer has not acknowledged.
    pub fn oldest_label(&self) -> Option<Label> {
        let place = self.frames.len().checked_sub(self.unacknowledged() as usize)?;
        self.frames.get(place).map(|frame| frame.label)
    }

    pub fn next(&self) -> Sequence {
        self.next
    }

    pub fn credits(&self) -> u32 {
        if self.limit.is_after(self.next) { self.limit.since(self.next) } else { 0 }
    }

    pub fn is_starved(&self) -> bool {
        self.credits() == 0 && !self.is_all_posted()
    }

    pub fn keep(&mut self, frame: Unacknowledged) {
        self.frames.push_back(frame);
        self.end = self.end.plus(1);
    }

    /// The next frame to post, if there is one and credit for it.
    pub fn due(&self) -> Option<&Unacknowledged> {
        self.frames.get(self.place_of_next()).filter(|_| self.credits() > 0)
    }

    pub fn mark_posted(&mut self) {
        let place = self.place_of_next();
        let label = &mut self.frames[place].label;
        label.attempt = label.attempt.saturating_add(1);
        self.next = self.next.plus(1);
    }

    /// Starts a new link from the oldest frame that the peer has not acknowledged.
    pub fn rewind(&mut self) {
        self.next = self.oldest;
    }

    /// Takes the peer's word. Returns whether it acknowledged anything new.
    #[inline(always)]
    pub fn update(&mut self, acknowledged: Sequence, limit: Sequence, config: &Config) -> bool {
        let limit =
            if planted!(config, CreditIncrements) { self.limit.plus(limit.0) } else { limit };
        if limit.is_after(self.limit) {
            self.limit = limit;
        }
        if !acknowledged.is_after(self.oldest)
            || planted!(config, CompareAcrossWrap) && acknowledged.0 < self.oldest.0
        {
            return false;
        }
        self.free_before(acknowledged);
        true
    }

    /// Apart from [`RetransmitQueue::update`], so that a receive does not wait for it.
    #[inline]
    pub fn recycle(&mut self, spares: &mut Spares) {
        while self.frames.len() > self.unacknowledged() as usize
            && let Some(frame) = self.frames.pop_front()
        {
            spares.give(frame.bytes);
        }
    }

    #[inline]
    pub fn free_before(&mut self, acknowledged: Sequence) {
        let count = acknowledged.since(self.oldest);
        if count <= self.next.since(self.oldest) {
            self.oldest = acknowledged;
        } else {
            // An earlier link brought the peer frames that this one has yet to repeat.
            fabric_trait::hint::unlikely();
            self.oldest = self.oldest.plus(count.min(self.unacknowledged()));
            self.next = self.oldest;
        }
    }
}
