//! What `mpiexec --record` costs a rank: a few bits for each choice that MPI left open.
//!
//! It is no observer. Sends, and receives that name their source, never come here.

mod code;

pub use code::{Decoder, Recorded};

use crate::choice::{Answer, NOBODY};
use crate::event::Cause;
use code::{Kind, encode, zigzag};
use fabric_trait::{FabricKind, Label, Rank};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, Release};

/// What went wrong on the way to a peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mishap {
    /// `unanswered` is the oldest frame that the peer had not acknowledged.
    LinkLost { cause: Cause, epoch: u16, unanswered: Option<Label> },
    /// The outage is over after so many microseconds.
    Recovered(u64),
    /// The path has been given up, for another or for good.
    Abandoned,
    /// It has been taken up again.
    Returned,
    /// Only packets of this size pass.
    SmallMtu(u32),
}

/// Where a recorder writes. Whoever reads it is the driver's business.
pub trait Tape: Send {
    /// The next words to fill, of which there is at least one. It may wait for its reader.
    fn more_room(&mut self) -> &'static [AtomicU64];

    fn note(&mut self, peer: Rank, fabric: FabricKind, mishap: Mishap);
}

pub struct Recorder {
    room: std::slice::Iter<'static, AtomicU64>,
    /// The word that codes are added to. It is whole at any moment, and final once another follows.
    place: &'static AtomicU64,
    word: u64,
    misses: &'static AtomicU64,
    misses_at_last_hit: u64,
    /// How many wildcards have been numbered.
    wildcards: u32,
    /// The number after that of the last wildcard to match, and the source that it took.
    expected: u32,
    source: u32,
    pub(crate) tape: Box<dyn Tape>,
}

impl Recorder {
    /// `misses` is 0, and will count all tests that fail, so that they are known if no hit follows.
    pub fn new(tape: Box<dyn Tape>, misses: &'static AtomicU64) -> Self {
        // No code fits this word, so its place is never written.
        let (room, place, word) = ([].iter(), misses, u64::MAX);
        let (misses_at_last_hit, wildcards, expected, source) = (0, 0, 0, 0);
        Self { room, place, word, misses, misses_at_last_hit, wildcards, expected, source, tape }
    }

    #[inline(always)]
    fn write(&mut self, kind: Kind, number: u64) {
        let (code, len) = encode(kind, number);
        if self.word >> (u64::BITS - len) != 0 {
            self.begin_word();
        }
        self.word = self.word << len | code;
        self.place.store(self.word, Release);
    }

    #[cold]
    #[inline(never)]
    fn begin_word(&mut self) {
        if self.room.len() == 0 {
            self.room = self.tape.more_room().iter();
        }
        (self.place, self.word) = (self.room.next().expect("a tape gives room"), 1);
    }

    /// Numbers a wildcard receive that has yet to match.
    #[inline(always)]
    pub(crate) fn number_wildcard(&mut self) -> u32 {
        let number = self.wildcards;
        self.wildcards = number.wrapping_add(1);
        number
    }

    /// Numbers one that has matched already.
    #[inline(always)]
    pub(crate) fn next_wildcard_took(&mut self, source: u32) {
        let number = self.number_wildcard();
        self.wildcard_took(number, source);
    }

    #[inline(always)]
    pub(crate) fn wildcard_took(&mut self, number: u32, source: u32) {
        let expected = std::mem::replace(&mut self.expected, number.wrapping_add(1));
        if number != expected {
            self.write(Kind::Skip, zigzag(number.wrapping_sub(expected)).into());
        }
        if std::mem::replace(&mut self.source, source) == source {
            self.write(Kind::SameSource, 0);
        } else {
            self.write(Kind::Source, source.into());
        }
    }

    pub(crate) fn eager_bound(&mut self, to: Rank, bytes: usize) {
        if !to.is_of_other_job() {
            self.write(Kind::Peer, to.0.into());
            self.write(Kind::EagerBound, bytes.min(u32::MAX as usize) as u64);
        }
    }

    #[inline(always)]
    pub(crate) fn answered(&mut self, answer: Answer) {
        match answer {
            Answer::Missed => self.misses.store(self.misses.load(Relaxed) + 1, Release),
            Answer::Hit => {
                let misses = self.misses.load(Relaxed);
                let before = std::mem::replace(&mut self.misses_at_last_hit, misses);
                self.write(Kind::Hit, misses - before);
            }
            Answer::Returned { index, is_first } => {
                self.write(Kind::Returned, 2 * u64::from(index) + u64::from(is_first));
            }
            Answer::Cancelled { number } => self.wildcard_took(number, NOBODY),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Words(&'static [AtomicU64]);

    impl Tape for Words {
        fn more_room(&mut self) -> &'static [AtomicU64] {
            self.0.split_off(..2).expect("there are enough")
        }

        fn note(&mut self, _: Rank, _: FabricKind, _: Mishap) {}
    }

    #[test]
    fn numbers_of_every_length_read_back_as_they_were_written() {
        let words: &[_] = Vec::from_iter((0..1000).map(|_| AtomicU64::new(0))).leak();
        let misses = &*Box::leak(Box::default());
        let (mut recorder, mut written) = (Recorder::new(Box::new(Words(words)), misses), vec![]);
        for value in (0..32).flat_map(|bit| [1 << bit, u32::MAX >> bit, 0]) {
            for number in [value, value.wrapping_add(1)] {
                recorder.wildcard_took(number, value);
                written.push(Recorded::Source { number, source: value });
            }
            misses.fetch_add(u64::from(value) << 12, Relaxed);
            recorder.answered(Answer::Hit);
            written.push(Recorded::Hit { misses: u64::from(value) << 12 });
            let (to, is_first) = (Rank(value >> 12), value % 2 == 0);
            recorder.answered(Answer::Returned { index: value, is_first });
            written.push(Recorded::Returned { index: value, is_first });
            recorder.eager_bound(to, value as usize);
            written.push(Recorded::EagerBound { to, bytes: value });
        }
        let (mut decoder, mut read) = (Decoder::default(), Vec::new());
        for word in words.iter().map(|it| it.load(Relaxed)).take_while(|&it| it != 0) {
            decoder.read(word, |it| read.push(it)).unwrap();
        }
        assert_eq!(read, written);
    }
}
