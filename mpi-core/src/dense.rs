//! The commonest kind of buffer, small enough to travel in registers.

use crate::Basic;
use crate::datatype::{move_bytes, move_with};
use fabric_trait::bytes::move_from_frame;

/// Elements of a predefined datatype that lie side by side in the user's memory.
#[derive(Clone, Copy, Debug)]
pub struct Dense {
    pub(crate) start: *mut u8,
    len: usize,
    pub(crate) basic: Basic,
}

impl Default for Dense {
    #[inline(always)]
    fn default() -> Self {
        Self { start: std::ptr::dangling_mut(), len: 0, basic: Basic::Byte }
    }
}

impl Dense {
    /// `len` bytes of `basic`, which has no gaps.
    ///
    /// # Safety
    /// As for [`Buffer::typed`](crate::Buffer::typed).
    #[inline(always)]
    pub unsafe fn new(start: *mut u8, len: usize, basic: Basic) -> Self {
        Self { start, len, basic }
    }

    #[inline(always)]
    pub(crate) fn len(self) -> usize {
        self.len
    }

    /// `len` of its bytes from `offset`.
    #[inline(always)]
    pub(crate) fn part(self, offset: usize, len: usize) -> Self {
        assert!(offset + len <= self.len);
        Self { start: self.start.wrapping_add(offset), len, ..self }
    }

    /// It must not be empty, since it may then be null.
    #[inline(always)]
    pub(crate) fn bytes(&self) -> &[u8] {
        assert!(self.len > 0);
        // SAFETY: its maker keeps it valid.
        unsafe { std::slice::from_raw_parts(self.start, self.len) }
    }

    /// Copies all of it.
    #[inline(always)]
    pub(crate) fn copy_to(self, to: &mut [u8]) {
        // SAFETY: its maker keeps it valid, and `to` is cut to its length.
        unsafe { move_bytes(self.start, to[..self.len].as_mut_ptr(), self.len) }
    }

    /// Overwrites its start.
    #[inline(always)]
    pub(crate) fn copy_from(self, from: &[u8]) {
        assert!(from.len() <= self.len);
        // SAFETY: its maker keeps it valid, and it has room.
        unsafe { move_bytes(from.as_ptr(), self.start, from.len()) }
    }

    /// The same, from bytes that a peer has just written.
    #[inline(always)]
    pub(crate) fn copy_from_frame(self, from: &[u8]) {
        assert!(from.len() <= self.len);
        // SAFETY: its maker keeps it valid, and it has room.
        unsafe { move_with(move_from_frame, from.as_ptr(), self.start, from.len()) }
    }
}
