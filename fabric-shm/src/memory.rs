//! A ring's [`Memory`] in a segment, with its prefetches.

use crate::cells::{self, Offsets};
use crate::ring::{CELL, LINE, Memory, Place, READ_AHEAD, WORD};
use fabric_trait::valgrind;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU64, Ordering};

/// Processors fetch lines in pairs, so words with different writers lie this far apart.
pub const APART: usize = 2 * LINE;
/// The lines of a long frame that are asked for as soon as its stamp is seen.
const FETCHED_AT_ONCE: usize = 20;

#[derive(Clone, Copy)]
pub struct Blocks {
    start: NonNull<u8>,
    count: u8,
    size: usize,
}

impl Blocks {
    const NONE: Self = Self { start: NonNull::dangling(), count: 0, size: 0 };

    /// # Safety
    /// `count` times `size` bytes must stay mapped at `start` for as long as this is used.
    pub unsafe fn new(start: NonNull<u8>, count: u8, size: usize) -> Self {
        Self { start, count, size }
    }

    pub fn count(&self) -> u8 {
        self.count
    }
}

/// The receiver's position, then the cells, then the bulk bytes.
pub struct RingMemory {
    start: NonNull<u8>,
    bulk: NonNull<u8>,
    offsets: &'static Offsets,
    cells: u32,
    bulk_size: u32,
    is_scattered: bool,
    blocks: Blocks,
}

// SAFETY: the mapping belongs to the process, not to a thread.
unsafe impl Send for RingMemory {}

impl RingMemory {
    /// # Safety
    /// The position, so many cells and so many bulk bytes must stay mapped for as long as this is
    /// used.
    pub unsafe fn new(
        (start, cells): (NonNull<u8>, u32),
        (bulk, bulk_size): (NonNull<u8>, u32),
        is_scattered: bool,
    ) -> Self {
        let (offsets, blocks) = (cells::offsets(cells, is_scattered), Blocks::NONE);
        Self { start, bulk, offsets, cells, bulk_size, is_scattered, blocks }
    }

    pub fn share(&mut self, blocks: Blocks) {
        self.blocks = blocks;
    }

    #[inline(always)]
    fn cell(&self, cell: u32) -> NonNull<u8> {
        debug_assert!(self.offsets.contains(&(cell as u16)), "a frame's number is no cell");
        // SAFETY: a ring names cells by `cell_of`, and every offset lies among them.
        unsafe { self.start.add(APART + cell as usize) }
    }

    #[inline(always)]
    fn address(&self, line: Place) -> *const u8 {
        match line {
            Place::Cell(frame) => self.cell(self.cell_of(frame)).as_ptr(),
            Place::Tail(frame) => self.cell(self.cell_of(frame)).as_ptr().wrapping_add(LINE),
            Place::Bulk(offset) => self.bulk.as_ptr().wrapping_add(offset as usize),
        }
    }

    #[inline(always)]
    fn word(&self, at: NonNull<u8>) -> &AtomicU64 {
        // SAFETY: stamps and the position are aligned, mapped, and only ever used as atomics.
        unsafe { at.cast().as_ref() }
    }
}

impl Memory for RingMemory {
    #[inline(always)]
    fn cells(&self) -> u32 {
        self.cells
    }

    #[inline(always)]
    fn bulk_size(&self) -> u32 {
        self.bulk_size
    }

    /// A cell is known by its offset. The offsets repeat with each lap.
    #[inline(always)]
    fn cell_of(&self, frame: u32) -> u32 {
        self.offsets[usize::from(frame as u8)].into()
    }

    #[inline(always)]
    fn load_stamp(&self, cell: u32, order: Ordering) -> u64 {
        self.word(self.cell(cell)).load(order)
    }

    #[inline(always)]
    fn store_stamp(&self, cell: u32, stamp: u64, order: Ordering) {
        self.word(self.cell(cell)).store(stamp, order);
    }

    #[inline(always)]
    fn load_consumed(&self, order: Ordering) -> u64 {
        self.word(self.start).load(order)
    }

    #[inline(always)]
    fn store_consumed(&self, position: u64, order: Ordering) {
        self.word(self.start).store(position, order);
    }

    #[inline(always)]
    fn read_ahead(&self) -> u32 {
        // With more, Zen 4's receiver overtakes the sender and takes cells that it has yet to write.
        if self.is_scattered { READ_AHEAD / 2 } else { READ_AHEAD }
    }

    #[inline(always)]
    fn overwrites_cells(&self) -> bool {
        self.is_scattered
    }

    #[inline(always)]
    fn will_write(&self, line: Place) {
        prefetch::<true>(self.address(line));
    }

    #[inline(always)]
    fn will_read(&self, line: Place) {
        prefetch::<false>(self.address(line));
    }

    #[inline(always)]
    fn will_read_frame(&self, bytes: NonNull<[u8]>) {
        for line in 0..bytes.len().div_ceil(LINE).min(FETCHED_AT_ONCE) {
            prefetch::<false>(bytes.cast::<u8>().as_ptr().wrapping_add(line * LINE));
        }
    }

    #[inline(always)]
    fn bytes_to_write(&self, place: Place, len: usize) -> NonNull<[u8]> {
        let (start, offset, room) = match place {
            Place::Cell(cell) => (self.cell(cell), WORD, CELL),
            Place::Tail(cell) => (self.cell(cell), LINE, CELL),
            Place::Bulk(offset) => (self.bulk, offset as usize, self.bulk_size as usize),
        };
        assert!(offset + len <= room, "a frame is longer than its ring");
        // SAFETY: the bytes lie in the cell or the bulk, as just checked.
        NonNull::slice_from_raw_parts(unsafe { start.add(offset) }, len)
    }

    #[inline(always)]
    fn bytes_to_read(&self, place: Place, len: usize) -> NonNull<[u8]> {
        self.bytes_to_write(place, len)
    }

    /// As in the bulk, a frame ends in the last word of a line.
    #[inline(always)]
    fn block(&self, number: u8, len: usize) -> NonNull<[u8]> {
        let (Blocks { start, count, size }, end) = (self.blocks, len.next_multiple_of(LINE));
        assert!(number < count && end <= size, "a frame lies in no block");
        let offset = usize::from(number) * size + end - len.next_multiple_of(WORD);
        // SAFETY: the bytes lie in a block, as just checked.
        NonNull::slice_from_raw_parts(unsafe { start.add(offset) }, len)
    }

    #[inline(always)]
    fn will_read_block(&self, number: u8, len: usize) {
        let bytes = self.block(number, len);
        // What this rank last wrote here may have been undefined.
        valgrind::mark_defined(bytes.cast().as_ptr(), len);
        self.will_read_frame(bytes);
    }
}

#[inline(always)]
fn prefetch<const TO_WRITE: bool>(_line: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: both are hints, which change nothing that a program can see and never fault.
    unsafe {
        use std::arch::asm;
        if TO_WRITE {
            asm!("prefetchw [{}]", in(reg) _line, options(nostack, readonly, preserves_flags));
        } else {
            asm!("prefetcht0 [{}]", in(reg) _line, options(nostack, readonly, preserves_flags));
        }
    }
}
