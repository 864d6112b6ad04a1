//! The words by which a host's ranks lock and update one part of a window, each with no help from
//! the part's own rank.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32};

/// Below these bits the lock counts its shared holders.
const EXCLUSIVE: u32 = 1 << 30;
/// Requests wait at the part's own rank. Others join them, so that none starves.
const QUEUED: u32 = 1 << 31;

/// Zeros are a free one. It has lines of its own, since processors fetch them in pairs.
#[derive(Default)]
#[repr(C, align(128))]
pub struct Control {
    lock: AtomicU32,
    /// Held for each accumulate and compare-and-swap, whatever its length and its origin.
    is_updated: AtomicBool,
}

/// Lets others update the part again when it is dropped.
pub(super) struct Updating<'a>(&'a AtomicBool);

impl Control {
    /// With `passes` it does not mind the requests that wait.
    #[inline]
    pub(super) fn try_lock(&self, is_exclusive: bool, passes: bool) -> bool {
        let (conflicts, share) = if is_exclusive { (!QUEUED, EXCLUSIVE) } else { (EXCLUSIVE, 1) };
        let obstacles = conflicts | if passes { 0 } else { QUEUED };
        let taken = |lock| (lock & obstacles == 0).then(|| lock + share);
        self.lock.fetch_update(AcqRel, Acquire, taken).is_ok()
    }

    /// Returns whether a request that waits can now be granted, or `None` if nobody held it.
    #[inline]
    pub(super) fn unlock(&self) -> Option<bool> {
        let share = match self.lock.load(Relaxed) & !QUEUED {
            0 => return None,
            EXCLUSIVE => EXCLUSIVE,
            _ => 1,
        };
        Some(self.lock.fetch_sub(share, AcqRel) - share == QUEUED)
    }

    /// It must be set before the attempt that leaves a request waiting, or an unlock between the two
    /// would tell nobody.
    pub(super) fn set_queued(&self, is_queued: bool) {
        match is_queued {
            true => self.lock.fetch_or(QUEUED, AcqRel),
            false => self.lock.fetch_and(!QUEUED, AcqRel),
        };
    }

    #[inline]
    pub(super) fn try_update(&self) -> Option<Updating<'_>> {
        let is_mine = !self.is_updated.load(Relaxed) && !self.is_updated.swap(true, Acquire);
        is_mine.then(|| Updating(&self.is_updated))
    }
}

impl Drop for Updating<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.store(false, Release);
    }
}
