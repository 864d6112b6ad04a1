//! User memory, seen as the packed bytes that travel.

use crate::{Basic, Datatype};

/// Some elements of a datatype in the user's memory. It does not own that memory.
#[derive(Clone, Debug)]
pub struct Buffer {
    start: *mut u8,
    len: usize,
    basic: Basic,
}

// SAFETY: whoever makes a buffer promises that its memory may be used from any thread.
unsafe impl Send for Buffer {}
// SAFETY: as for `Send`.
unsafe impl Sync for Buffer {}

impl Buffer {
    pub const fn empty() -> Self {
        Self { start: std::ptr::dangling_mut(), len: 0, basic: Basic::Byte }
    }

    /// # Safety
    /// As for [`Buffer::typed`].
    #[inline]
    pub unsafe fn contiguous(start: *mut u8, len: usize) -> Self {
        Self { start, len, basic: Basic::Byte }
    }

    /// # Safety
    /// While the buffer or a clone is in use, from any thread, the memory must be valid for
    /// reads, and for writes if anything is unpacked into it.
    #[inline]
    pub unsafe fn typed(start: *mut u8, count: usize, datatype: &Datatype) -> Self {
        Self { start, len: count * datatype.size(), basic: datatype.0 }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    #[inline]
    pub fn as_contiguous(&self) -> Option<*mut u8> {
        Some(self.start)
    }

    #[inline]
    pub fn pack(&self, offset: usize, to: &mut [u8]) {
        assert!(offset + to.len() <= self.len);
        // SAFETY: the range lies in the buffer, which its maker keeps valid.
        unsafe { std::ptr::copy(self.start.add(offset), to.as_mut_ptr(), to.len()) }
    }

    #[inline]
    pub fn unpack(&self, offset: usize, from: &[u8]) {
        assert!(offset + from.len() <= self.len);
        // SAFETY: the range lies in the buffer, which its maker keeps valid.
        unsafe { std::ptr::copy(from.as_ptr(), self.start.add(offset), from.len()) }
    }

    pub fn signature(&self, _prefix: usize) -> u32 {
        if matches!(self.basic, Basic::Byte | Basic::Packed) { 0 } else { self.basic as u32 }
    }
}
