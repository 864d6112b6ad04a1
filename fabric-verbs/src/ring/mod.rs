//! Small frames from busy peers, written by RDMA into rings that the receiver polls. They cost it
//! no completion and no receive slot. Nothing here calls the card, so loom checks this very code.
//!
//! - A receiver has [`RINGS`] rings. It *offers* one to a peer that sends many small frames, and
//!   *recalls* it once idle; the peer's *return* follows its last write. Those [`Note`]s are sends.
//! - A frame that is too long, or finds the ring full, is an ordinary send. Frames of both kinds
//!   are numbered, and the receiver merges them. A send's completion proves that the writes
//!   before it have landed.
//! - Every frame says how many ring frames its sender has taken, so room needs no frame of its own.
//! - A write wakes nobody, so a receiver with a ring on loan only naps.

mod lane;
#[cfg(test)]
mod tests;

pub use lane::{Lane, Note, Place, Staging};

use fabric_trait::{PeerMap, Rank};
use lane::{Tag, Trailer};
use std::time::Duration;

pub const RINGS: usize = 16;
/// Twice the engine's window, so that a stream does not fill a ring before it is answered.
const SLOTS: usize = 128;
const SLOT_WORDS: usize = 16;
pub const RING_WORDS: usize = SLOTS * SLOT_WORDS;
/// With its trailer, such a frame still travels inline.
pub const LONGEST_FRAME: usize = 80;

/// The small frames that make a peer busy.
const BUSY: u8 = 32;
/// A ring ages at each nap, and whenever busy peers have found no free ring this often.
const REFUSALS_PER_AGE: u32 = 16;
const RECALL_AGE: u8 = 8;
/// It doubles for as long as a recalled ring is not returned, as when the peer is stopped.
const NAP: Duration = Duration::from_micros(250);

/// The words of all rings, which the card writes.
pub trait Memory {
    /// An atomic load that acquires.
    fn load(&self, word: usize) -> u64;

    /// Zeroes a ring that no peer may write, and returns how a peer reaches it.
    fn clear(&self, ring: usize) -> Place;
}

struct Loan {
    peer: Rank,
    ring: usize,
    /// The same as its lane's, so that an empty ring is polled without finding the lane.
    taken: u8,
    age: u8,
    recalled: bool,
}

/// What to do with a send that has arrived.
#[derive(Debug, PartialEq, Eq)]
pub enum Arrival {
    /// Hand it on.
    Frame,
    /// It was a note, and has been dealt with.
    Note,
    /// A ring frame of this length comes first, and is in [`Rings::frame`]. Bring the send again.
    Behind(usize),
}

pub struct Rings<M> {
    /// With none, this rank still writes to rings that it is offered.
    memory: Option<M>,
    loans: Vec<Loan>,
    /// The loan to poll first, so that a busy one starves no other.
    cursor: usize,
    refusals: u32,
    /// Notes to send, in order for each peer.
    pub notes: Vec<(Rank, Note)>,
    frame: Staging,
}

impl<M: Memory> Rings<M> {
    pub fn new(memory: Option<M>) -> Self {
        let (loans, notes, frame) = Default::default();
        Self { memory, loans, cursor: 0, refusals: 0, notes, frame }
    }

    /// The frame last taken. It is a copy, so it outlives its ring and its link.
    #[inline]
    pub fn frame(&mut self, len: usize) -> &mut [u8] {
        &mut bytemuck::cast_slice_mut(&mut self.frame)[..len]
    }

    /// The sender and length of a frame that is next on its link.
    #[inline]
    pub fn poll<L: AsMut<Lane>>(&mut self, links: &mut PeerMap<L>) -> Option<(Rank, usize)> {
        for _ in 0..self.loans.len() {
            self.cursor = if self.cursor + 1 < self.loans.len() { self.cursor + 1 } else { 0 };
            let peer = self.loans[self.cursor].peer;
            if let Some(len) = self.take(self.cursor, || links.get_mut(peer).map(L::as_mut)) {
                return Some((peer, len));
            }
        }
        None
    }

    #[inline(always)]
    fn take<'a>(
        &mut self,
        loan: usize,
        lane: impl FnOnce() -> Option<&'a mut Lane>,
    ) -> Option<usize> {
        let (memory, loan) = (self.memory.as_ref()?, &mut self.loans[loan]);
        let last = loan.ring * RING_WORDS + lane::last_word(loan.taken);
        let trailer = Trailer(memory.load(last));
        if !trailer.is_of(loan.taken) {
            return None;
        }
        let (lane, len) = (lane()?, trailer.len());
        if trailer.tag().number() != lane.next_in {
            return None;
        }
        let words = self.frame.get_mut(..len.div_ceil(8))?;
        let first = last - words.len();
        (first..).zip(words.iter_mut()).for_each(|(at, word)| *word = memory.load(at));
        if lane.lends_checked && !trailer.vouches_for(words) {
            return None;
        }
        lane.hear(trailer.tag());
        lane.taken = lane.taken.wrapping_add(1);
        (loan.taken, loan.age) = (lane.taken, 0);
        Some(len)
    }

    /// A send has arrived, with `tag` as its immediate data.
    #[inline]
    pub fn on_send(&mut self, peer: Rank, lane: &mut Lane, tag: u32, bytes: &[u8]) -> Arrival {
        let tag = Tag(tag);
        if tag.number() != lane.next_in
            && let Some(len) = self.take_from(peer, lane)
        {
            return Arrival::Behind(len);
        }
        if tag.is_note() {
            lane.hear(tag);
            self.on_note(peer, lane, bytes);
            return Arrival::Note;
        }
        self.on_frame(peer, lane, tag.0, bytes.len());
        Arrival::Frame
    }

    /// The same for a send that is no note, and has no ring frame before it.
    #[inline(always)]
    pub fn on_frame(&mut self, peer: Rank, lane: &mut Lane, tag: u32, len: usize) {
        lane.hear(Tag(tag));
        if lane.may_borrow && len <= LONGEST_FRAME {
            lane.streak += 1;
            if lane.streak == BUSY {
                self.lend(peer, lane);
            }
        }
    }

    #[inline(never)]
    fn take_from(&mut self, peer: Rank, lane: &mut Lane) -> Option<usize> {
        self.take(self.loans.iter().position(|loan| loan.peer == peer)?, || Some(lane))
    }

    #[cold]
    fn lend(&mut self, peer: Rank, lane: &mut Lane) {
        lane.streak = 0;
        let free = (0..RINGS).find(|&ring| self.loans.iter().all(|loan| loan.ring != ring));
        if let (Some(ring), Some(memory)) = (free, &self.memory) {
            let (place, checked) = (memory.clear(ring), lane.lends_checked);
            self.loans.push(Loan { peer, ring, taken: lane.taken, age: 0, recalled: false });
            self.notes.push((peer, Note::Offer { place, checked }));
            lane.may_borrow = false;
        } else {
            self.refusals += 1;
            if self.refusals.is_multiple_of(REFUSALS_PER_AGE) {
                self.age();
            }
        }
    }

    #[cold]
    fn on_note(&mut self, peer: Rank, lane: &mut Lane, bytes: &[u8]) {
        match postcard::from_bytes(bytes) {
            Ok(Note::Offer { place, checked }) => lane.borrowed = Some((place, checked)),
            Ok(Note::Recall) => {
                lane.borrowed = None;
                self.notes.push((peer, Note::Return));
            }
            Ok(Note::Return) => {
                self.loans.retain(|loan| loan.peer != peer);
                lane.may_borrow = true;
            }
            Err(_) => {}
        }
    }

    fn age(&mut self) {
        for loan in &mut self.loans {
            loan.age = loan.age.saturating_add(1);
            if loan.age >= RECALL_AGE && !std::mem::replace(&mut loan.recalled, true) {
                self.notes.push((loan.peer, Note::Recall));
            }
        }
    }

    /// How long the rank may sleep, unless it is for as long as it likes.
    pub fn before_sleep(&mut self) -> Option<Duration> {
        self.age();
        let youngest = self.loans.iter().map(|loan| loan.age).min()?;
        Some(NAP * (1 << (youngest / (2 * RECALL_AGE)).min(7)))
    }

    /// The link to `peer` is destroyed, so no more of its writes can land.
    pub fn forget(&mut self, peer: Rank) {
        self.loans.retain(|loan| loan.peer != peer);
        self.notes.retain(|(to, _)| *to != peer);
    }
}
