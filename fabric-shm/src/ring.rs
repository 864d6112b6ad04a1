//! A ring of frames from one sender to one receiver.
//!
//! Every frame takes one cell, a cache line that holds its stamp and, if it is short, its bytes:
//! so a small message costs one line crossing between cores. A longer frame's bytes lie in a
//! second ring beside the cells. Both ends work out the same place there, so no offset travels.
//! The sender reads the receiver's position only when the ring seems full.
//!
//! The ring is generic over its [`Memory`], so that loom checks this very code.

use std::ptr::NonNull;
use std::sync::atomic::Ordering::{self, Acquire, Release};

pub const LINE: usize = 64;
/// The longest frame that fits in its cell.
pub const INLINE: usize = LINE - size_of::<u64>();

/// How many cells ahead each end fetches, so that in a stream their crossings overlap.
const WRITE_AHEAD: u32 = 8;
const READ_AHEAD: u32 = 4;

/// Where a frame's bytes lie.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Cell(u32),
    /// An offset into the bulk bytes.
    Bulk(u32),
}

/// What the two ends share. All words start as 0.
pub trait Memory {
    /// A power of two.
    fn cells(&self) -> u32;
    /// A power of two, and at least twice the longest frame.
    fn bulk_size(&self) -> u32;
    fn load_stamp(&self, cell: u32, order: Ordering) -> u64;
    fn store_stamp(&self, cell: u32, stamp: u64, order: Ordering);
    fn load_consumed(&self, order: Ordering) -> u64;
    fn store_consumed(&self, position: u64, order: Ordering);
    /// Hints that a cell, named by any frame that uses it, is soon needed.
    fn will_write(&self, _frame: u32) {}
    fn will_read(&self, _frame: u32) {}
    fn bytes_to_write(&self, place: Place, len: usize) -> NonNull<[u8]>;
    fn bytes_to_read(&self, place: Place, len: usize) -> NonNull<[u8]>;
}

/// The frames and bulk bytes gone by. Both wrap.
#[derive(Clone, Copy, Default)]
struct Position(u64);

impl Position {
    /// One word, since a core stalls on a load that spans two of its own recent stores.
    #[inline(always)]
    fn new(frames: u32, bulk: u32) -> Self {
        Self(u64::from(frames) | u64::from(bulk) << 32)
    }

    #[inline(always)]
    fn frames(self) -> u32 {
        self.0 as u32
    }

    #[inline(always)]
    fn bulk(self) -> u32 {
        (self.0 >> 32) as u32
    }

    /// The place of the next frame, and the position after it.
    #[inline(always)]
    fn advance(self, memory: &impl Memory, len: usize) -> (Place, Self) {
        let frames = self.frames().wrapping_add(1);
        if len <= INLINE {
            return (Place::Cell(self.cell(memory)), Self::new(frames, self.bulk()));
        }
        let (size, len) = (memory.bulk_size(), len.next_multiple_of(LINE) as u32);
        let to_end = size - (self.bulk() & (size - 1));
        let start = self.bulk().wrapping_add(if len > to_end { to_end } else { 0 });
        (Place::Bulk(start & (size - 1)), Self::new(frames, start.wrapping_add(len)))
    }

    #[inline(always)]
    fn cell(self, memory: &impl Memory) -> u32 {
        self.frames() & (memory.cells() - 1)
    }
}

pub struct Sender<M> {
    memory: M,
    next: Position,
    /// The position after the frame last reserved.
    reserved: Position,
    /// The receiver's position when it was last read.
    consumed: Position,
    /// The bulk position up to which lines have been claimed.
    claimed: u32,
}

impl<M: Memory> Sender<M> {
    pub fn new(memory: M) -> Self {
        let start = Position::default();
        Self { memory, next: start, reserved: start, consumed: start, claimed: 0 }
    }

    /// Room for the next frame, which is the sender's to write until it is published.
    #[inline(always)]
    pub fn reserve(&mut self, len: usize) -> Option<NonNull<[u8]>> {
        let (place, after) = self.next.advance(&self.memory, len);
        if !self.has_room_until(after) {
            return None;
        }
        self.reserved = after;
        Some(self.memory.bytes_to_write(place, len))
    }

    /// Reads the receiver's position, and returns whether it has moved.
    #[inline]
    pub fn catch_up(&mut self) -> bool {
        let (before, consumed) = (self.consumed.frames(), self.memory.load_consumed(Acquire));
        self.consumed = Position(consumed);
        self.consumed.frames() != before
    }

    /// Writes to up to `lines` free lines that coming frames will use. That takes them from the
    /// receiver's cache now, while no message waits. Returns whether there are more to claim.
    pub fn claim_ahead(&mut self, lines: u32) -> bool {
        let (size, next) = (self.memory.bulk_size(), self.next.bulk());
        let ahead = Some(self.claimed.wrapping_sub(next)).filter(|&ahead| ahead <= size / 4);
        let start = ahead.unwrap_or(0);
        let end = (start + lines * LINE as u32).min(size / 4);
        if !self.has_room_until(Position::new(self.next.frames(), next.wrapping_add(end))) {
            return false;
        }
        for at in (start..end).step_by(LINE) {
            let place = Place::Bulk(next.wrapping_add(at) & (size - 1));
            // SAFETY: the byte is free, as just checked, and so is the sender's.
            unsafe { self.memory.bytes_to_write(place, 1).cast::<u8>().write_volatile(0) };
        }
        self.claimed = next.wrapping_add(end);
        end < size / 4
    }

    #[inline(always)]
    fn has_room_until(&mut self, after: Position) -> bool {
        self.fits(after) || self.catch_up() && self.fits(after)
    }

    #[inline(always)]
    fn fits(&self, after: Position) -> bool {
        after.frames().wrapping_sub(self.consumed.frames()) <= self.memory.cells()
            && after.bulk().wrapping_sub(self.consumed.bulk()) <= self.memory.bulk_size()
    }

    /// Sends the `len` bytes just reserved.
    #[inline(always)]
    pub fn publish(&mut self, len: usize) {
        let stamp = u64::from(self.reserved.frames()) | (len as u64) << 32;
        self.memory.store_stamp(self.next.cell(&self.memory), stamp, Release);
        self.next = self.reserved;
        let ahead = self.next.frames().wrapping_add(WRITE_AHEAD);
        if ahead.wrapping_sub(self.consumed.frames()) < self.memory.cells() {
            self.memory.will_write(ahead);
        }
    }

    /// Asks for the next cell while the frame for it is still being worked out.
    #[inline(always)]
    pub fn expect_to_send(&self) {
        self.memory.will_write(self.next.frames());
    }
}

pub struct Receiver<M> {
    memory: M,
    next: Position,
    /// The position after the frame last peeked at.
    peeked: Position,
}

impl<M: Memory> Receiver<M> {
    pub fn new(memory: M) -> Self {
        Self { memory, next: Position::default(), peeked: Position::default() }
    }

    /// The next frame, which stays where it is until it is released.
    #[inline(always)]
    pub fn peek(&mut self) -> Option<NonNull<[u8]>> {
        let stamp = self.memory.load_stamp(self.next.cell(&self.memory), Acquire);
        if stamp as u32 != self.next.frames().wrapping_add(1) {
            return None;
        }
        let len = (stamp >> 32) as usize;
        let (place, after) = self.next.advance(&self.memory, len);
        self.peeked = after;
        self.memory.will_read(after.frames().wrapping_add(READ_AHEAD));
        Some(self.memory.bytes_to_read(place, len))
    }

    #[inline(always)]
    pub fn release(&mut self) {
        let frees_bulk = self.peeked.bulk() != self.next.bulk();
        self.next = self.peeked;
        // A sender that waits for room reads this word, and each store would have to take it back.
        if frees_bulk || self.next.frames() & (self.memory.cells() - 1) / 8 == 0 {
            self.memory.store_consumed(self.next.0, Release);
        }
    }
}
