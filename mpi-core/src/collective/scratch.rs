//! A collective's working memory.

use crate::Buffer;
use std::mem::MaybeUninit;

#[repr(align(64))]
struct Line(#[expect(dead_code, reason = "only reached through pointers")] [u8; 64]);

/// Blocks that are handed out in turn. A collective that is called again asks for the same sizes
/// in the same order, and so finds them ready.
#[derive(Default)]
pub(crate) struct Scratch {
    blocks: Vec<Vec<MaybeUninit<Line>>>,
    taken: usize,
    bytes: usize,
}

impl Scratch {
    /// The memory is valid until `reset`, and must be written before it is read.
    #[inline]
    pub fn take(&mut self, len: usize) -> Buffer {
        let lines = len.div_ceil(size_of::<Line>());
        if self.blocks.get(self.taken).is_none_or(|block| block.capacity() < lines) {
            self.grow(lines);
        }
        let start = self.blocks[self.taken].as_mut_ptr().cast();
        self.taken += 1;
        // SAFETY: the block has room, and stays until the collective that uses it is complete.
        unsafe { Buffer::contiguous(start, len) }
    }

    #[cold]
    fn grow(&mut self, lines: usize) {
        self.blocks.resize_with(self.blocks.len().max(self.taken + 1), Vec::new);
        let block = &mut self.blocks[self.taken];
        self.bytes += (lines - block.capacity()) * size_of::<Line>();
        *block = Vec::with_capacity(lines);
    }

    /// Takes everything back, and frees it if it is more than `keep` bytes.
    #[inline]
    pub fn reset(&mut self, keep: usize) {
        self.taken = 0;
        if self.bytes > keep {
            *self = Self::default();
        }
    }
}
