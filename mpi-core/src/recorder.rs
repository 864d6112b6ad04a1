//! What `mpiexec --record` costs a rank: one word stored for each choice that MPI left open.
//!
//! It is no observer. Sends, and receives that name their source, never come here.

use crate::choice::{Answer, NOBODY};
use crate::event::Cause;
use fabric_trait::hint::prefetch;
use fabric_trait::{FabricKind, Label, Rank};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, Release};

/// A word has its kind in three bits, then a value in 29, then a number in 32. None is 0.
const KIND: u64 = 7;
const SOURCE: u64 = 1;
const HIT: u64 = 2;
const RETURNED: u64 = 3;
const EAGER_BOUND: u64 = 4;
const ONE_VALUE: u64 = 8;
const ONE_NUMBER: u64 = 1 << 32;
/// How far ahead the tape is fetched. A store that misses holds up the next message's stores.
const BYTES_AHEAD: usize = 256;

/// What a word says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Recorded {
    /// A wildcard receive or probe took this source, or was cancelled with [`NOBODY`].
    Source { number: u32, source: u32 },
    /// A test succeeded, when so many in all had not.
    Hit { misses: u64 },
    /// See [`Answer::Returned`].
    Returned { index: u32, is_first: bool },
    /// Only standard sends shorter than `bytes` are buffered on their way to this rank.
    EagerBound { to: Rank, bytes: u32 },
}

impl Recorded {
    /// `None` for a word that has not been written.
    #[inline(always)]
    pub fn from_word(word: u64) -> Option<Self> {
        let (value, number) = (word as u32 / ONE_VALUE as u32, (word / ONE_NUMBER) as u32);
        Some(match word & KIND {
            SOURCE => Self::Source { number, source: value },
            HIT => Self::Hit { misses: word / ONE_VALUE },
            RETURNED => Self::Returned { index: value, is_first: number == 0 },
            EAGER_BOUND => Self::EagerBound { to: Rank(value), bytes: number },
            _ => return None,
        })
    }
}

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
    /// The word for a hit as it would be now, so that misses are counted even if none follows.
    next_hit: &'static AtomicU64,
    /// The word for the next wildcard, but for its source.
    next_source: u64,
    pub(crate) tape: Box<dyn Tape>,
}

impl Recorder {
    /// `next_hit` will always read as [`Recorded::Hit`], with the misses so far.
    pub fn new(tape: Box<dyn Tape>, next_hit: &'static AtomicU64) -> Self {
        next_hit.store(HIT, Relaxed);
        Self { room: [].iter(), next_hit, next_source: SOURCE, tape }
    }

    #[inline(always)]
    fn write(&mut self, word: u64) {
        #[cold]
        #[inline(never)]
        fn write_further(recorder: &mut Recorder, word: u64) {
            recorder.room = recorder.tape.more_room().iter();
            recorder.room.next().into_iter().for_each(|place| place.store(word, Release));
        }
        match self.room.next() {
            Some(place) => {
                place.store(word, Release);
                prefetch::<true>(place.as_ptr().cast::<u8>().wrapping_add(BYTES_AHEAD));
            }
            None => write_further(self, word),
        }
    }

    /// Numbers a wildcard receive that has yet to match.
    #[inline(always)]
    pub(crate) fn number_wildcard(&mut self) -> u32 {
        let word = self.next_source;
        self.next_source = word.wrapping_add(ONE_NUMBER);
        (word / ONE_NUMBER) as u32
    }

    /// Numbers one that has matched already.
    #[inline(always)]
    pub(crate) fn next_wildcard_took(&mut self, source: u32) {
        let word = self.next_source;
        self.next_source = word.wrapping_add(ONE_NUMBER);
        self.write(word.wrapping_add(u64::from(source) * ONE_VALUE));
    }

    #[inline(always)]
    pub(crate) fn wildcard_took(&mut self, number: u32, source: u32) {
        self.write(compose(SOURCE, source, number));
    }

    pub(crate) fn eager_bound(&mut self, to: Rank, bytes: usize) {
        if !to.is_of_other_job() {
            self.write(compose(EAGER_BOUND, to.0, bytes as u32));
        }
    }

    #[inline(always)]
    pub(crate) fn answered(&mut self, answer: Answer) {
        match answer {
            Answer::Missed => {
                self.next_hit.store(self.next_hit.load(Relaxed).wrapping_add(ONE_VALUE), Release);
            }
            Answer::Hit => self.write(self.next_hit.load(Relaxed)),
            Answer::Returned { index, is_first } => {
                self.write(compose(RETURNED, index, (!is_first).into()));
            }
            Answer::Cancelled { number } => self.wildcard_took(number, NOBODY),
        }
    }
}

#[inline(always)]
fn compose(kind: u64, value: u32, number: u32) -> u64 {
    kind + u64::from(value) * ONE_VALUE + u64::from(number) * ONE_NUMBER
}
