//! A ring of frames from one sender to one receiver.
//!
//! Every frame takes one cell, two cache lines that hold its stamp and, if it is short, its bytes.
//! The smallest touch only the first, and so cost one line crossing between cores. A longer frame's
//! bytes lie in a second ring beside the cells.
//!
//! Both ends work out the same place there, so no offset travels.
//! The sender reads the receiver's position only when the ring seems full. Where long frames go
//! both ways, they may lie in blocks instead (`blocks.rs`).
//!
//! The ring is generic over its [`Memory`], so that loom checks this very code.

use crate::blocks::BlockPool;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::{self, Acquire, Release};

pub const LINE: usize = 64;
pub(crate) const PAGE: usize = 4096;
/// Every frame is aligned to this.
pub(crate) const WORD: usize = size_of::<u64>();
pub const CELL: usize = 2 * LINE;
/// The longest frame that fits in its cell.
pub const INLINE: usize = CELL - WORD;

/// How many cells ahead each end fetches, so that in a stream their crossings overlap.
const WRITE_AHEAD: u32 = 8;
pub(crate) const READ_AHEAD: u32 = 4;
/// Marks a length in a stamp: see [`Sender::publish`].
const OVERWRITE: usize = 1 << 31;
/// Marks a frame in a block, whose number lies between this and its length. No frame that is
/// overwritten is long enough to look so.
const IN_BLOCK: usize = 3 << 30;
const BLOCK_SHIFT: u32 = 22;

/// More would push the program's own bytes out of the cache.
const MOST_CLAIMED: u32 = 64 << 10;

/// Where a frame's bytes lie.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Cell(u32),
    /// A cell's second line.
    Tail(u32),
    /// An offset into the bulk bytes.
    Bulk(u32),
}

/// What the two ends share. All words start as 0.
pub trait Memory {
    /// A power of two.
    fn cells(&self) -> u32;
    /// A power of two: at least twice the longest frame, or three times if frames are overwritten.
    fn bulk_size(&self) -> u32;
    /// What the methods below know a frame's cell by.
    #[inline(always)]
    fn cell_of(&self, frame: u32) -> u32 {
        frame & (self.cells() - 1)
    }
    fn load_stamp(&self, cell: u32, order: Ordering) -> u64;
    fn store_stamp(&self, cell: u32, stamp: u64, order: Ordering);
    fn load_consumed(&self, order: Ordering) -> u64;
    fn store_consumed(&self, position: u64, order: Ordering);
    /// Hints that a line is soon needed. A cell may be named by any frame that uses it.
    fn will_write(&self, _line: Place) {}
    fn will_read(&self, _line: Place) {}
    fn will_read_frame(&self, _bytes: NonNull<[u8]>) {}
    fn read_ahead(&self) -> u32 {
        READ_AHEAD
    }
    /// Whether the receiver writes to each cell that it has read, as [`Sender::publish`] can have it
    /// do to a long frame.
    fn overwrites_cells(&self) -> bool;

    fn bytes_to_write(&self, place: Place, len: usize) -> NonNull<[u8]>;
    fn bytes_to_read(&self, place: Place, len: usize) -> NonNull<[u8]>;
    /// Where a frame, under 4 MiB, lies in one of the blocks that the rings of both directions
    /// share.
    fn block(&self, _number: u8, _len: usize) -> NonNull<[u8]> {
        unreachable!("this memory has no blocks")
    }
    fn will_read_block(&self, _number: u8, _len: usize) {}
}

/// The frames and bulk bytes gone by. Both wrap.
#[derive(Clone, Copy, Default, PartialEq)]
struct Position {
    frames: u32,
    bulk: u32,
}

impl Position {
    /// Where the next long frame lies, and the bulk position after it. It ends in the last word of
    /// a line, so that a payload of whole lines is aligned whatever its header.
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

/// A block that has been reserved for a frame.
pub struct Block {
    number: u8,
    bytes: NonNull<[u8]>,
}

impl Block {
    pub fn bytes(&self) -> NonNull<[u8]> {
        self.bytes
    }
}

pub struct Sender<M> {
    memory: M,
    next: Position,
    /// The next frame's cell. It is found beforehand, since later loads wait for a store's address.
    cell: u32,
    /// The bulk position after the long frame that was last reserved.
    reserved: u32,
    /// The receiver's position when it was last read.
    consumed: Position,
    /// The bulk position up to which lines have been claimed.
    claimed: u32,
}

impl<M: Memory> Sender<M> {
    pub fn new(memory: M) -> Self {
        let start = Position::default();
        Self {
            cell: memory.cell_of(0),
            memory,
            next: start,
            reserved: 0,
            consumed: start,
            claimed: 0,
        }
    }

    /// Room for the next frame, which is the sender's to write until it is published.
    #[inline(always)]
    pub fn reserve(&mut self, len: usize) -> Option<NonNull<[u8]>> {
        if !self.has_cell() {
            return None;
        }
        if len <= INLINE {
            return Some(self.memory.bytes_to_write(Place::Cell(self.cell), len));
        }
        let (place, end) = self.next.long_frame(&self.memory, len);
        self.reserved = end;
        self.has_bulk_until(end).then(|| self.memory.bytes_to_write(place, len))
    }

    /// Sends the `len` bytes just reserved. A long frame may have been reserved with the rest of
    /// its first line.
    ///
    /// With `overwrite`, the receiver is asked to write to each line of a long frame after reading
    /// it. The lines are then in one cache alone, from which some processors take them far sooner.
    #[inline(always)]
    pub fn publish(&mut self, len: usize, overwrite: bool) {
        self.stamp(if overwrite && len > INLINE { len | OVERWRITE } else { len });
        if len > INLINE {
            self.next.bulk = self.reserved;
        }
    }

    /// A block for the next frame, a long one, if `back`, the ring from the same peer, holds one
    /// that fits. It is the sender's to write until it is published.
    #[inline(always)]
    pub fn reserve_block(&mut self, back: &mut Receiver<M>, len: usize) -> Option<Block> {
        let number = if self.has_cell() { back.pool.take(len)? } else { return None };
        Some(Block { number, bytes: back.memory.block(number, len) })
    }

    /// Sends the frame, and with it gives the block to the peer.
    #[inline(always)]
    pub fn publish_block(&mut self, Block { number, bytes }: Block) {
        self.stamp(IN_BLOCK | usize::from(number) << BLOCK_SHIFT | bytes.len());
    }

    #[inline(always)]
    fn stamp(&mut self, marked_len: usize) {
        let frames = self.next.frames.wrapping_add(1);
        let next_cell = self.memory.cell_of(frames);
        self.memory.store_stamp(self.cell, u64::from(frames) | (marked_len as u64) << 32, Release);
        (self.next.frames, self.cell) = (frames, next_cell);
    }

    /// Asks for the cell of a frame some way into a stream of frames of `len` bytes. As one
    /// `begins`, for those before too.
    #[inline(always)]
    pub fn write_ahead(&self, begins: bool, len: usize) {
        if self.cells_in_use() + WRITE_AHEAD < self.memory.cells() {
            for ahead in if begins { 0 } else { WRITE_AHEAD }..WRITE_AHEAD + 1 {
                self.will_write_cell(self.next.frames.wrapping_add(ahead), len);
            }
        }
    }

    #[inline(always)]
    fn will_write_cell(&self, frame: u32, len: usize) {
        self.memory.will_write(Place::Cell(frame));
        if has_tail(len) {
            self.memory.will_write(Place::Tail(frame));
        }
    }

    /// Asks for the lines of an answer to a frame of `len` bytes, while it is being worked out.
    #[inline(always)]
    pub fn expect_to_answer(&self, len: usize) {
        self.will_write_cell(self.next.frames, len);
        if is_of_few_lines(len) {
            for line in self.next.coming_lines(&self.memory) {
                self.memory.will_write(line);
            }
        }
    }

    /// Reads the receiver's position, and returns whether it has moved.
    #[inline]
    pub fn catch_up(&mut self) -> bool {
        let (before, consumed) = (self.consumed, self.memory.load_consumed(Acquire));
        self.consumed = Position { frames: consumed as u32, bulk: (consumed >> 32) as u32 };
        self.consumed != before
    }

    /// Takes up to `lines` free lines, which coming frames will use, from the receiver's cache
    /// while no message waits. Returns whether there are more to claim.
    pub fn claim_ahead(&mut self, lines: u32) -> bool {
        let (size, next) = (self.memory.bulk_size(), self.next.bulk);
        let most = MOST_CLAIMED.min(size / 4);
        let ahead = Some(self.claimed.wrapping_sub(next)).filter(|&ahead| ahead <= most);
        let start = ahead.unwrap_or(0);
        let end = (start + lines * LINE as u32).min(most);
        if !self.has_bulk_until(next.wrapping_add(end)) {
            return false;
        }
        for at in (start..end).step_by(LINE) {
            let place = Place::Bulk(next.wrapping_add(at) & (size - 1));
            // SAFETY: the byte is free, as just checked, and so is the sender's.
            unsafe { self.memory.bytes_to_write(place, 1).cast::<u8>().write_volatile(0) };
        }
        self.claimed = next.wrapping_add(end);
        end < most
    }

    #[inline(always)]
    fn cells_in_use(&self) -> u32 {
        self.next.frames.wrapping_sub(self.consumed.frames)
    }

    #[inline(always)]
    fn has_cell(&mut self) -> bool {
        let has_cell = |it: &Self| it.cells_in_use() < it.memory.cells();
        has_cell(self) || self.catch_up() && has_cell(self)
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
    cell: u32,
    /// The length of the frame last peeked at, with its mark.
    peeked: usize,
    /// The bulk position after it, if it lies there.
    peeked_end: u32,
    /// The bulk position that the sender is told. The lines from there on are to be overwritten.
    given_back: u32,
    pool: BlockPool,
}

impl<M: Memory> Receiver<M> {
    pub fn new(memory: M) -> Self {
        let (next, cell) = (Position::default(), memory.cell_of(0));
        Self {
            memory,
            next,
            cell,
            peeked: 0,
            peeked_end: 0,
            given_back: 0,
            pool: BlockPool::default(),
        }
    }

    /// Gives this end blocks that the other does not get.
    pub fn add_blocks(&mut self, numbers: Range<u8>) {
        numbers.for_each(|number| self.pool.keep(number, 0));
    }

    pub(crate) fn memory_mut(&mut self) -> &mut M {
        &mut self.memory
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
        let (cell, frames) = (self.cell, self.next.frames.wrapping_add(1));
        let stamp = self.memory.load_stamp(cell, Acquire);
        if stamp as u32 != frames {
            return None;
        }
        let len = (stamp >> 32) as usize;
        self.peeked = len;
        let ahead = frames.wrapping_add(self.memory.read_ahead());
        self.memory.will_read(Place::Cell(ahead));
        if len <= INLINE {
            if has_tail(len) {
                self.memory.will_read(Place::Tail(self.next.frames));
                self.memory.will_read(Place::Tail(ahead));
            }
            return Some(self.memory.bytes_to_read(Place::Cell(cell), len));
        }
        if let Some((number, len)) = block_of(len) {
            self.memory.will_read_block(number, len);
            if len >= 2 * PAGE {
                // More of a long message is likely there.
                self.memory.will_read(Place::Cell(frames));
            }
            return Some(self.memory.block(number, len));
        }
        let len = len & !OVERWRITE;
        let (place, end) = self.next.long_frame(&self.memory, len);
        let bytes = self.memory.bytes_to_read(place, len);
        self.peeked_end = end;
        // Its lines would otherwise cross only once the header had, and had been matched.
        self.memory.will_read_frame(bytes);
        Some(bytes)
    }

    #[inline(always)]
    pub fn release(&mut self) {
        if self.memory.overwrites_cells() {
            // SAFETY: the cell is the receiver's until the sender is told a later position.
            let overwrite = |line| unsafe {
                self.memory.bytes_to_write(line, 1).cast::<u8>().write_volatile(0);
            };
            overwrite(Place::Cell(self.cell));
            if has_tail(self.peeked) {
                overwrite(Place::Tail(self.cell));
            }
        }
        let frames = self.next.frames.wrapping_add(1);
        (self.next.frames, self.cell) = (frames, self.memory.cell_of(frames));
        if self.peeked > INLINE {
            if let Some((number, len)) = block_of(self.peeked) {
                self.pool.keep(number, len);
                return self.tell_position();
            }
            let len = self.peeked & !OVERWRITE;
            self.pool.note_ring_frame(len);
            self.next.bulk = self.peeked_end;
            if self.peeked & OVERWRITE != 0 {
                // The newest lines are left for when no message waits.
                return self.overwrite(self.held().saturating_sub(self.memory.bulk_size() / 4));
            }
            self.given_back = self.next.bulk;
        } else if frames & ((self.memory.cells() - 1) / 8) != 0 {
            // A sender that waits for room reads the word, and each store would take it back.
            return;
        }
        self.tell_position();
    }

    /// Overwrites up to `lines` of the frames that asked for it. Until then the sender lacks them.
    #[inline(always)]
    pub fn overwrite_behind(&mut self, lines: u32) {
        if self.held() > 0 {
            self.overwrite(self.held().min(lines * LINE as u32));
        }
    }

    #[inline(always)]
    fn held(&self) -> u32 {
        self.next.bulk.wrapping_sub(self.given_back)
    }

    #[inline(never)]
    fn overwrite(&mut self, mut len: u32) {
        while len > 0 {
            let offset = self.given_back & (self.memory.bulk_size() - 1);
            let part = len.min(self.memory.bulk_size() - offset);
            let bytes = self.memory.bytes_to_write(Place::Bulk(offset), part as usize);
            for at in (0..bytes.len()).step_by(LINE) {
                // SAFETY: the bytes are held, and so are the receiver's.
                unsafe { bytes.cast::<u8>().add(at).write_volatile(0) };
            }
            (self.given_back, len) = (self.given_back.wrapping_add(part), len - part);
        }
        self.tell_position();
    }

    #[inline(always)]
    fn tell_position(&self) {
        let position = u64::from(self.next.frames) | u64::from(self.given_back) << 32;
        self.memory.store_consumed(position, Release);
    }
}

/// The number of a frame's block, and the frame's length.
#[inline(always)]
fn block_of(marked_len: usize) -> Option<(u8, usize)> {
    let unmarked = marked_len.checked_sub(IN_BLOCK)?;
    Some(((unmarked >> BLOCK_SHIFT) as u8, unmarked % (1 << BLOCK_SHIFT)))
}

/// Whether a frame lies in both lines of its cell.
#[inline(always)]
fn has_tail(len: usize) -> bool {
    (LINE - WORD + 1..=INLINE).contains(&len)
}

#[inline(always)]
pub(crate) fn is_of_few_lines(len: usize) -> bool {
    (INLINE + 1..=8 * LINE).contains(&len)
}
