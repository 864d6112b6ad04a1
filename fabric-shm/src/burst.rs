//! Frames sent with no poll between. Past a few they are a stream, whose cells are asked for ahead.

use crate::ring::{Memory, Sender};

pub struct Burst {
    before_stream: u32,
    until_stream: u32,
}

impl Burst {
    pub fn new(before_stream: u32) -> Self {
        Self { before_stream, until_stream: before_stream }
    }

    /// A frame of `len` bytes has just been published in `ring`.
    #[inline(always)]
    pub fn add(&mut self, ring: &Sender<impl Memory>, len: usize) {
        if self.until_stream == 0 {
            return ring.write_ahead(false, len);
        }
        self.until_stream -= 1;
        if self.until_stream == 0 {
            ring.write_ahead(true, len);
        }
    }

    #[inline(always)]
    pub fn end(&mut self) {
        self.until_stream = self.before_stream;
    }
}
