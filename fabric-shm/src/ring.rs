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
/// Every frame is aligned to this.
pub(crate) const WORD: usize = size_of::<u64>();
/// The longest frame that fits in its cell.
pub const INLINE: usize = LINE - WORD;

/// How many cells ahead each end fetches, so that in a stream their crossings overlap.
const WRITE_AHEAD: u32 = 8;
const READ_AHEAD: u32 = 4;
/// The lines of a long frame that are asked for as soon as its stamp is seen.
const FETCHED_AT_ONCE: usize = 20;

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
    /// Hints that a line is soon needed. A cell may be named by any frame that uses it.
    fn will_write(&self, _line: Place) {}
    fn will_read(&self, _line: Place) {}
    fn bytes_to_write(&self, place: Place, len: usize) -> NonNull<[u8]>;
    fn bytes_to_read(&self, place: Place, len: usize) -> NonNull<[u8]>;
}

/// The frames and bulk bytes gone by. Both wrap.
#[derive(Clone, Copy, Default)]
struct Position {
    frames: u32,
    bulk: u32,
}

impl Position {
    #[inline(always)]
    fn cell(&self, memory: &impl Memory) -> u32 {
        self.frames & (memory.cells() - 1)
    }

    /// Where the next long frame lies, and the bulk position after it. It ends in the last word of a
    /// line, so that a payload of whole lines is aligned whatever its header.
    #[inline(always)]
    fn long_frame(&self, memory: &impl Memory, len: usize) -> (Place, u32) {
        let (size, room) = (memory.bulk_size(), len.next_multiple_of(LINE) as u32);
        let to_end = size - (self.bulk & (size - 1));
        let end = self.bulk.wrapping_add(room + if room > to_end { to_end } else { 0 });
        let start = end.wrapping_sub(len.next_multiple_of(WORD) as u32);
        (Place::Bulk(start & (size - 1)), end)
    }

    /// Names the first lines of the next long frame.
    #[inline(always)]
    fn coming_lines(&self, memory: &impl Memory) -> [Place; 2] {
        let line = |ahead| Place::Bulk(self.bulk.wrapping_add(ahead) & (memory.bulk_size() - 1));
        [line(0), line(LINE as u32)]
    }
}

pub struct Sender<M> {
    memory: M,
    next: Position,
    /// The receiver's position when it was last read.
    consumed: Position,
    /// The bulk position up to which lines have been claimed.
    claimed: u32,
}

impl<M: Memory> Sender<M> {
    pub fn new(memory: M) -> Self {
        Self { memory, next: Position::default(), consumed: Position::default(), claimed: 0 }
    }

    /// Room for the next frame, which is the sender's to write until it is published.
    #[inline(always)]
    pub fn reserve(&mut self, len: usize) -> Option<NonNull<[u8]>> {
        let has_cell = |it: &Self| it.cells_in_use() < it.memory.cells();
        if !(has_cell(self) || self.catch_up() && has_cell(self)) {
            return None;
        }
        if len <= INLINE {
            return Some(
                self.memory.bytes_to_write(Place::Cell(self.next.cell(&self.memory)), len),
            );
        }
        let (place, end) = self.next.long_frame(&self.memory, len);
        self.has_bulk_until(end).then(|| self.memory.bytes_to_write(place, len))
    }

    /// Sends the `len` bytes just reserved. A long frame may have been reserved with the rest of
    /// its first line.
    #[inline(always)]
    pub fn publish(&mut self, len: usize) {
        let (cell, frames) = (self.next.cell(&self.memory), self.next.frames.wrapping_add(1));
        self.memory.store_stamp(cell, u64::from(frames) | (len as u64) << 32, Release);
        self.next.frames = frames;
        if len > INLINE {
            self.next.bulk = self.next.long_frame(&self.memory, len).1;
        }
        if self.cells_in_use() + WRITE_AHEAD < self.memory.cells() {
            self.memory.will_write(Place::Cell(frames.wrapping_add(WRITE_AHEAD)));
        }
    }

    /// Asks for the lines of an answer to a frame of `len` bytes, while it is being worked out.
    #[inline(always)]
    pub fn expect_to_answer(&self, len: usize) {
        self.memory.will_write(Place::Cell(self.next.frames));
        if is_of_few_lines(len) {
            for line in self.next.coming_lines(&self.memory) {
                self.memory.will_write(line);
            }
        }
    }

    /// Reads the receiver's position, and returns whether it has moved.
    #[inline]
    pub fn catch_up(&mut self) -> bool {
        let (before, consumed) = (self.consumed.frames, self.memory.load_consumed(Acquire));
        self.consumed = Position { frames: consumed as u32, bulk: (consumed >> 32) as u32 };
        self.consumed.frames != before
    }

    /// Writes to up to `lines` free lines that coming frames will use. That takes them from the
    /// receiver's cache now, while no message waits. Returns whether there are more to claim.
    pub fn claim_ahead(&mut self, lines: u32) -> bool {
        let (size, next) = (self.memory.bulk_size(), self.next.bulk);
        let ahead = Some(self.claimed.wrapping_sub(next)).filter(|&ahead| ahead <= size / 4);
        let start = ahead.unwrap_or(0);
        let end = (start + lines * LINE as u32).min(size / 4);
        if !self.has_bulk_until(next.wrapping_add(end)) {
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
    fn cells_in_use(&self) -> u32 {
        self.next.frames.wrapping_sub(self.consumed.frames)
    }

    #[inline(always)]
    fn has_bulk_until(&mut self, end: u32) -> bool {
        let fits = |it: &Self| end.wrapping_sub(it.consumed.bulk) <= it.memory.bulk_size();
        fits(self) || self.catch_up() && fits(self)
    }
}

pub struct Receiver<M> {
    memory: M,
    next: Position,
    /// The length of the frame last peeked at.
    peeked: usize,
}

impl<M: Memory> Receiver<M> {
    pub fn new(memory: M) -> Self {
        Self { memory, next: Position::default(), peeked: 0 }
    }

    /// The next frame, which stays where it is until it is released.
    #[inline(always)]
    pub fn peek(&mut self) -> Option<NonNull<[u8]>> {
        // A frame like the last would otherwise cross only once its stamp had.
        if is_of_few_lines(self.peeked) {
            for line in self.next.coming_lines(&self.memory) {
                self.memory.will_read(line);
            }
        }
        let (cell, frames) = (self.next.cell(&self.memory), self.next.frames.wrapping_add(1));
        let stamp = self.memory.load_stamp(cell, Acquire);
        if stamp as u32 != frames {
            return None;
        }
        let len = (stamp >> 32) as usize;
        self.peeked = len;
        self.memory.will_read(Place::Cell(frames.wrapping_add(READ_AHEAD)));
        if len <= INLINE {
            return Some(self.memory.bytes_to_read(Place::Cell(cell), len));
        }
        let (place, end) = self.next.long_frame(&self.memory, len);
        // These would otherwise cross only once the header had, and had been matched.
        let start = end.wrapping_sub(len as u32);
        for ahead in (0..len.min(FETCHED_AT_ONCE * LINE) as u32).step_by(LINE) {
            let offset = start.wrapping_add(ahead) & (self.memory.bulk_size() - 1);
            self.memory.will_read(Place::Bulk(offset));
        }
        Some(self.memory.bytes_to_read(place, len))
    }

    #[inline(always)]
    pub fn release(&mut self) {
        let frames = self.next.frames.wrapping_add(1);
        self.next.frames = frames;
        if self.peeked > INLINE {
            self.next.bulk = self.next.long_frame(&self.memory, self.peeked).1;
        } else if frames & ((self.memory.cells() - 1) / 8) != 0 {
            // A sender that waits for room reads the word, and each store would take it back.
            return;
        }
        self.memory.store_consumed(u64::from(frames) | u64::from(self.next.bulk) << 32, Release);
    }
}

#[inline(always)]
pub(crate) fn is_of_few_lines(len: usize) -> bool {
    (INLINE + 1..=8 * LINE).contains(&len)
}
