//! What has passed the check against debug information, for each call site.
//!
//! Walking the stack would cost a short schedule a good part of its time. So the forks of one rank
//! share this table, and after the first few seeds none has to.

use super::stack::{self, ReturnAddress};
use mpi_core::Basic;
use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

const SETS: usize = 256;
const WAYS: usize = 8;
/// The golden ratio, as a fraction.
const MIX: usize = 11_400_714_819_323_198_485;
/// Variables this far apart go in different sets.
const NEIGHBOURHOOD: u32 = 14;

/// A key, and the start and end of what passes.
type Entry = [AtomicUsize; 3];
type Table = [[Entry; WAYS]; SETS];

static TABLE: OnceLock<Option<&'static Table>> = OnceLock::new();

pub fn prepare() {
    TABLE.get_or_init(|| {
        let (access, kind) =
            (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_SHARED | libc::MAP_ANONYMOUS);
        // SAFETY: it maps zeros, which are a valid table, and they are never unmapped.
        unsafe {
            let start = libc::mmap(std::ptr::null_mut(), size_of::<Table>(), access, kind, -1, 0);
            (start != libc::MAP_FAILED).then(|| &*start.cast::<Table>())
        }
    });
}

pub fn is_prepared() -> bool {
    matches!(TABLE.get(), Some(Some(_)))
}

fn key(words: [usize; 4]) -> usize {
    let mix = |key: usize, word: usize| (key.rotate_left(26) ^ word).wrapping_mul(MIX);
    words.into_iter().fold(0, mix) | 1
}

fn set_of(key: usize) -> &'static [Entry] {
    TABLE.get().copied().flatten().map_or(&[], |table| &table[(key >> 40) % SETS])
}

fn ranges(key: usize) -> impl Iterator<Item = Range<usize>> {
    let entries = set_of(key).iter().filter(move |[own, ..]| own.load(Relaxed) == key);
    entries.map(|[_, start, end]| start.load(Relaxed)..end.load(Relaxed))
}

fn insert(key: usize, range: Range<usize>) {
    let set = set_of(key);
    let victim = || set.get(self::key([key, range.start, range.end, 0]).swap_bytes() % WAYS);
    if let Some([own, start, end]) = set.iter().find(|it| it[0].load(Relaxed) == 0).or_else(victim)
    {
        own.store(0, Relaxed);
        start.store(range.start, Relaxed);
        end.store(range.end, Relaxed);
        own.store(key, Relaxed);
    }
}

/// A check of one predefined type near one address, at one depth of the stack.
pub struct Attempt {
    /// With the call's name, it tells where the program's return address lies.
    pub depth: usize,
    pub call: &'static str,
    pub basic: Basic,
    pub near: usize,
}

impl Attempt {
    fn key_of_slot(&self) -> usize {
        key([self.depth, self.call.as_ptr().addr(), 0, 0])
    }

    fn key_from(&self, ReturnAddress { slot, value }: ReturnAddress) -> usize {
        key([slot, value, self.basic as usize + 1, self.near >> NEIGHBOURHOOD])
    }

    pub fn has_passed(&self, span: &Range<usize>) -> bool {
        ranges(self.key_of_slot()).filter(|it| it.start == self.depth).any(
            |Range { end: slot, .. }| {
                // SAFETY: a call at this depth had a frame there.
                let caller = ReturnAddress { slot, value: unsafe { stack::word_at(slot) } };
                ranges(self.key_from(caller)).any(|it| it.start <= span.start && span.end <= it.end)
            },
        )
    }

    pub fn note(&self, caller: ReturnAddress, passes: Range<usize>) {
        let slot = self.depth..caller.slot;
        if ranges(self.key_of_slot()).all(|known| known != slot) {
            insert(self.key_of_slot(), slot);
        }
        insert(self.key_from(caller), passes);
    }
}
