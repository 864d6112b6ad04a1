//! What the program takes for randomness: a stream of the seed and the rank.

use super::calls::{Call, Fate};
use super::kernel::{give, given};
use super::{Control, Stage, add};
use fabric_sim::mix;
use std::cell::Cell;

/// The most that one call gives, as in the kernel.
const MOST_BYTES: usize = i32::MAX as usize & !0xfff;

pub(super) struct Entropy {
    words: Cell<u64>,
    /// The executable has asked for the process's id, and not just to signal itself.
    pub knows_its_id: Cell<bool>,
}

impl Entropy {
    pub const fn new() -> Self {
        Self { words: Cell::new(0), knows_its_id: Cell::new(false) }
    }

    pub fn restart(&self) {
        self.words.set(0);
    }
}

impl Control {
    fn word(&self, stream: u64, place: u64) -> u64 {
        let (terms, is_early) = (self.terms.get(), self.stage.get() == Stage::Early);
        mix(0, [terms.seed, terms.rank.into(), is_early.into(), stream, place])
    }

    pub(super) fn random_word(&self) -> u64 {
        self.word(0, add(&self.entropy.words, 1))
    }

    pub(super) fn getrandom(&self, call: Call) -> Fate {
        let [address, len, flags, ..] = call.arguments;
        // Rust's hash tables ask so, once in each thread. Whether Keel makes one depends on what it
        // records, which must leave the program's stream as it is.
        let is_a_key = (flags as u32, len) == (libc::GRND_INSECURE, 16);
        let thread = u64::from(self.threads.running().number);
        match call.with(1, 0).make() {
            0 if address == 0 => Fate::Passes,
            0 if is_a_key => Fate::Returns(fill(address, len, |at| self.word(1 + thread, at))),
            0 => Fate::Returns(fill(address, len, |_| self.random_word())),
            error => Fate::Returns(error),
        }
    }

    /// A read from `/dev/urandom` or `/dev/random`.
    pub(super) fn read_random(&self, call: Call) -> Fate {
        let [_, address, count, ..] = call.arguments;
        let fill = |[address, len]: [usize; 2]| fill(address, len, |_| self.random_word());
        Fate::Returns(match call.number {
            libc::SYS_readv => {
                let places = (0..count).map(|at| address + at * size_of::<libc::iovec>());
                places.filter_map(given).map(fill).sum()
            }
            libc::SYS_read | libc::SYS_pread64 if address != 0 => fill([address, count]),
            _ => return Fate::Passes,
        })
    }
}

fn fill(address: usize, len: usize, mut word: impl FnMut(u64) -> u64) -> isize {
    let len = len.min(MOST_BYTES);
    for at in (0..len).step_by(size_of::<u64>()) {
        let bytes = word(at as u64).to_le_bytes();
        (at..len).zip(bytes).for_each(|(at, byte)| give(address + at, byte));
    }
    len as isize
}
