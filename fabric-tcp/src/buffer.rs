//! Byte queues that hold memory only while they hold bytes, so that an idle link costs little.

use crate::wire::FRAME_SIZE;

const WORDS: usize = 2 * (FRAME_SIZE + 64) / 8;
const MAX_SPARES: usize = 16;

/// Memory that no queue is using.
#[derive(Default)]
pub struct Spares(Vec<Vec<u64>>);

/// A queue of bytes. Words back it, so an offset that is a multiple of 8 is aligned.
#[derive(Default)]
pub struct Buffer {
    words: Vec<u64>,
    head: usize,
    tail: usize,
}

impl Buffer {
    pub fn filled(&self) -> &[u8] {
        &bytemuck::cast_slice(&self.words)[self.head..self.tail]
    }

    pub fn consume(&mut self, len: usize) {
        self.head += len;
    }

    /// At least `len` free bytes at the end. Bytes that move keep their alignment.
    pub fn space(&mut self, len: usize, spares: &mut Spares) -> &mut [u8] {
        if self.words.is_empty() {
            self.words = spares.0.pop().unwrap_or_else(|| vec![0; WORDS]);
        }
        if self.tail + len > self.words.len() * 8 {
            self.move_to(self.head % 8);
            let words = (self.tail + len).div_ceil(8);
            if words > self.words.len() {
                self.words.resize(2 * words, 0);
            }
        }
        &mut bytemuck::cast_slice_mut(&mut self.words)[self.tail..]
    }

    pub fn commit(&mut self, len: usize) {
        self.tail += len;
    }

    /// Aligns the first byte, after an odd number was consumed.
    pub fn realign(&mut self) {
        if !self.head.is_multiple_of(8) {
            self.move_to(0);
        }
    }

    pub fn recycle_if_empty(&mut self, spares: &mut Spares) {
        if self.head == self.tail {
            let words = std::mem::take(self).words;
            if !words.is_empty() && spares.0.len() < MAX_SPARES {
                spares.0.push(words);
            }
        }
    }

    fn move_to(&mut self, head: usize) {
        let bytes: &mut [u8] = bytemuck::cast_slice_mut(&mut self.words);
        bytes.copy_within(self.head..self.tail, head);
        (self.head, self.tail) = (head, head + self.tail - self.head);
    }
}
