//! A collective's working memory.

use crate::datatype::Buffer;

const LINE: usize = 64;

/// Blocks that are handed out in turn. A collective that is called again asks for the same sizes
/// in the same order, and so finds them ready.
#[derive(Default)]
pub(crate) struct Scratch {
    blocks: Vec<Vec<u8>>,
    taken: usize,
    /// Steps that are planned may use the blocks before this one, whether or not they are taken.
    in_use: usize,
    bytes: usize,
}

impl Scratch {
    /// The memory is valid until `reset`. It holds zeros, or what an earlier collective left.
    #[inline(always)]
    pub fn take(&mut self, len: usize) -> Buffer {
        let room = len + LINE;
        if self.blocks.get(self.taken).is_none_or(|block| block.len() < room) {
            self.grow(room);
        }
        let start = self.blocks[self.taken].as_mut_ptr();
        let start = start.wrapping_add(start.addr().wrapping_neg() % LINE);
        self.taken += 1;
        // SAFETY: the block has room, and stays until the collective that uses it is complete.
        unsafe { Buffer::contiguous(start, len) }
    }

    #[cold]
    fn grow(&mut self, room: usize) {
        self.blocks.resize_with(self.blocks.len().max(self.taken + 1), Vec::new);
        if self.taken < self.in_use {
            self.blocks.insert(self.taken, Vec::new());
            self.in_use += 1;
        }
        let block = &mut self.blocks[self.taken];
        self.bytes += room - block.len();
        *block = vec![0; room];
    }

    pub fn mark(&self) -> usize {
        self.taken
    }

    /// Hands out again what was taken since `mark`, for steps that follow all that use it.
    pub fn rewind(&mut self, mark: usize) {
        self.in_use = self.in_use.max(std::mem::replace(&mut self.taken, mark));
    }

    /// Takes everything back, and frees it if it is more than `keep` bytes.
    #[inline(always)]
    pub fn reset(&mut self, keep: usize) {
        (self.taken, self.in_use) = (0, 0);
        if self.bytes > keep {
            fabric_trait::hint::out_of_line(|| *self = Self::default());
        }
    }
}
