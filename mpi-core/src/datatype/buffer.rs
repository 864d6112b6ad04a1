//! User memory, seen as the packed bytes that travel.

use super::{Basic, Datatype, Derived, Layout, Span};
use fabric_trait::bytes::move_bytes;
use smallvec::SmallVec;
use std::sync::Arc;

/// Some elements of a datatype in the user's memory. It does not own that memory.
///
/// Each field is a word. A move that loads what two stores wrote stalls the processor until all
/// earlier stores are done, those of the last message included.
#[derive(Clone, Debug)]
pub struct Buffer {
    /// The first byte of data if it is contiguous, and otherwise the address that the user gave.
    start: *mut u8,
    len: usize,
    /// The packed bytes from `start` that a [`Buffer::part`] with gaps leaves out, or
    /// [`NO_GAPS`].
    skip: usize,
    derived: Option<Arc<Derived>>,
    basic: Basic,
}

const NO_GAPS: usize = usize::MAX;

/// A [`Buffer`] that borrows its datatype. With nothing to drop it stays in registers, while other
/// arguments may yet be refused, and so the buffer is written only where it is to lie.
#[derive(Clone, Copy)]
pub struct BufferRef<'a> {
    start: *mut u8,
    len: usize,
    skip: usize,
    derived: Option<&'a Arc<Derived>>,
    basic: Basic,
}

impl<'a> BufferRef<'a> {
    /// `len` bytes of `basic`, which has no gaps.
    ///
    /// # Safety
    /// As for [`Buffer::typed`].
    #[inline(always)]
    pub const unsafe fn predefined(start: *mut u8, len: usize, basic: Basic) -> Self {
        Self { start, len, skip: NO_GAPS, derived: None, basic }
    }

    /// # Safety
    /// As for [`Buffer::typed`].
    #[inline]
    pub unsafe fn typed(start: *mut u8, count: usize, datatype: &'a Datatype) -> Self {
        let (basic, derived) = (datatype.basic, datatype.derived.as_ref());
        let len = count * datatype.size();
        let gapless_offset = match derived {
            None => (basic.size() == basic.extent() || len == 0).then_some(0),
            Some(derived) if len == 0 => Some(derived.layout.plan.offset),
            Some(_) => datatype.gapless_offset(count),
        };
        let (offset, skip) = gapless_offset.map_or((0, 0), |offset| (offset, NO_GAPS));
        Self { start: start.wrapping_offset(offset), len, skip, derived, basic }
    }

    #[inline(always)]
    pub fn is_predefined(self) -> bool {
        self.derived.is_none()
    }

    /// The address of the first byte of data, if it has any and no gaps, and its length.
    #[inline(always)]
    pub fn span(self) -> Option<(usize, usize)> {
        (self.skip == NO_GAPS && self.len > 0).then_some((self.start.addr(), self.len))
    }
}

impl Default for BufferRef<'_> {
    #[inline(always)]
    fn default() -> Self {
        // SAFETY: it has no memory.
        unsafe { Self::predefined(std::ptr::dangling_mut(), 0, Basic::Byte) }
    }
}

impl From<BufferRef<'_>> for Buffer {
    #[inline(always)]
    fn from(BufferRef { start, len, skip, derived, basic }: BufferRef) -> Self {
        Self { start, len, skip, derived: derived.cloned(), basic }
    }
}

// SAFETY: whoever makes a buffer promises that its memory may be used from any thread.
unsafe impl Send for Buffer {}
// SAFETY: as for `Send`.
unsafe impl Sync for Buffer {}

impl Default for Buffer {
    #[inline(always)]
    fn default() -> Self {
        Self::empty()
    }
}

impl Buffer {
    #[inline]
    pub const fn empty() -> Self {
        // SAFETY: it has no memory.
        unsafe { Self::contiguous(std::ptr::dangling_mut(), 0) }
    }

    /// `len` untyped bytes.
    ///
    /// # Safety
    /// As for [`Buffer::typed`].
    #[inline]
    pub const unsafe fn contiguous(start: *mut u8, len: usize) -> Self {
        Self { start, len, skip: NO_GAPS, derived: None, basic: Basic::Byte }
    }

    /// `start` may be null, as `MPI_BOTTOM` is, if the datatype holds addresses.
    ///
    /// # Safety
    /// While the buffer or a clone is in use, from any thread, the memory must be valid for
    /// reads, and for writes if anything is unpacked into it.
    #[inline]
    pub unsafe fn typed(start: *mut u8, count: usize, datatype: &Datatype) -> Self {
        // SAFETY: the caller's promise.
        unsafe { BufferRef::typed(start, count, datatype) }.into()
    }

    /// The same elements, packed at `start`, with their type signature. It is only for sending.
    ///
    /// # Safety
    /// As for [`Buffer::typed`].
    pub unsafe fn packed_at(&self, start: *mut u8) -> Self {
        Self { start, skip: NO_GAPS, ..self.clone() }
    }

    /// Its packed bytes.
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    #[inline(always)]
    fn is_contiguous(&self) -> bool {
        self.skip == NO_GAPS
    }

    /// Where the packed bytes are, if the memory holds them just so. If empty, it may be null.
    #[inline]
    pub fn as_contiguous(&self) -> Option<*mut u8> {
        self.is_contiguous().then_some(self.start)
    }

    /// The same as a slice, which nothing may write while it is used.
    #[inline(always)]
    pub(crate) fn as_bytes(&self) -> Option<&[u8]> {
        if self.start.is_null() {
            return (self.is_contiguous() && self.len == 0).then_some(&[]);
        }
        // SAFETY: its maker keeps it valid.
        self.is_contiguous().then(|| unsafe { std::slice::from_raw_parts(self.start, self.len) })
    }

    #[inline]
    pub fn datatype(&self) -> Datatype {
        Datatype { basic: self.basic, derived: self.derived.clone() }
    }

    #[inline(always)]
    pub fn is_predefined(&self) -> bool {
        self.derived.is_none()
    }

    /// Its elements of that datatype, or 0 if it is empty.
    #[inline]
    pub fn count(&self) -> usize {
        quotient(self.len, self.element_size().max(1))
    }

    #[inline]
    pub(crate) fn element_size(&self) -> usize {
        self.derived.as_ref().map_or(self.basic.size(), |it| it.layout.plan.size)
    }

    /// The address that it was made from.
    pub fn origin(&self) -> *mut u8 {
        match &self.derived {
            Some(derived) if self.is_contiguous() => {
                self.start.wrapping_offset(derived.layout.plan.offset.wrapping_neg())
            }
            _ => self.start,
        }
    }

    /// Copies the packed bytes from `offset` on, which must be enough to fill `to`.
    #[inline]
    pub fn pack(&self, offset: usize, to: &mut [u8]) {
        // SAFETY: `to` is valid for writes.
        unsafe { self.copy::<true>(Span { skip: offset, packed: to.as_mut_ptr(), len: to.len() }) }
    }

    /// Overwrites the packed bytes from `offset` on, which must have room for `from`.
    #[inline]
    pub fn unpack(&self, offset: usize, from: &[u8]) {
        let span = Span { skip: offset, packed: from.as_ptr().cast_mut(), len: from.len() };
        // SAFETY: `from` is valid, and is only read.
        unsafe { self.copy::<false>(span) }
    }

    /// As [`Buffer::unpack`], for bytes that a peer has just written.
    #[inline(always)]
    pub(crate) fn unpack_frame(&self, offset: usize, from: &[u8]) {
        if !self.is_contiguous() {
            return self.unpack(offset, from);
        }
        assert!(offset + from.len() <= self.len);
        // SAFETY: the bytes lie in the buffer, which its maker keeps valid.
        unsafe { move_bytes(from.as_ptr(), self.start.wrapping_add(offset), from.len()) }
    }

    /// The start and end addresses of its first `most` contiguous runs. None is empty.
    pub fn runs(&self, most: usize) -> SmallVec<[(usize, usize); 1]> {
        let start = self.start.addr();
        if self.is_contiguous() {
            return SmallVec::from_buf_and_len([(start, start + self.len)], (self.len > 0).into());
        }
        let layout = self.derived.as_ref().map_or_else(|| Layout::of(self.basic), |it| &it.layout);
        let mut runs = Vec::new();
        layout.plan.list_runs(start, layout.extent(), self.len, most, &mut runs);
        runs.into()
    }

    pub fn to_vec(&self) -> Vec<u8> {
        let mut packed = vec![0; self.len];
        self.pack(0, &mut packed);
        packed
    }

    /// Copies as many packed bytes as both have.
    #[inline]
    pub fn copy_to(&self, to: &Buffer) {
        let len = self.len.min(to.len);
        // SAFETY: each span lies in a buffer, which its maker keeps valid.
        unsafe {
            match (self.as_contiguous(), to.as_contiguous()) {
                (_, Some(packed)) => self.copy::<true>(Span { skip: 0, packed, len }),
                (Some(packed), _) => to.copy::<false>(Span { skip: 0, packed, len }),
                _ => self.copy_in_pieces(to, len),
            }
        }
    }

    #[inline(never)]
    fn copy_in_pieces(&self, to: &Buffer, len: usize) {
        const PIECE: usize = 4096;
        let mut piece = [0; PIECE];
        for offset in (0..len).step_by(PIECE) {
            let piece = &mut piece[..PIECE.min(len - offset)];
            self.pack(offset, piece);
            to.unpack(offset, piece);
        }
    }

    /// A hash of the type signature of its first `prefix` bytes. 0 matches anything.
    pub fn signature(&self, prefix: usize) -> u32 {
        self.datatype().signature(prefix)
    }

    /// `len` of its packed bytes from `offset`. A part is untyped, and only for copying, unless it
    /// is whole elements of a buffer with gaps.
    #[inline(always)]
    pub fn part(&self, offset: usize, len: usize) -> Self {
        assert!(offset <= self.len && len <= self.len - offset);
        if self.is_contiguous() {
            // SAFETY: a part of this buffer.
            return unsafe { Self::contiguous(self.start.wrapping_add(offset), len) };
        }
        // Field by field, or the usual result would be moved through this one's place too.
        let Self { start, len, skip, derived, basic } = self.part_with_gaps(offset, len);
        Self { start, len, skip, derived, basic }
    }

    #[inline(never)]
    fn part_with_gaps(&self, offset: usize, len: usize) -> Self {
        let datatype = self.datatype();
        let (size, offset) = (datatype.size(), self.skip + offset);
        let start = self.start.wrapping_offset((offset / size) as isize * datatype.extent());
        if len > 0 && !(offset.is_multiple_of(size) && len.is_multiple_of(size)) {
            return Self { start, len, skip: offset % size, ..self.clone() };
        }
        // SAFETY: some of this buffer's elements.
        unsafe { Self::typed(start, len / size, &datatype) }
    }

    /// As [`Buffer::part`], for as many of those bytes as it has.
    #[inline]
    pub(crate) fn clipped(&self, offset: usize, len: usize) -> Self {
        let offset = offset.min(self.len);
        self.part(offset, len.min(self.len - offset))
    }

    /// # Safety
    /// The span's bytes must be valid.
    #[inline(always)]
    unsafe fn copy<const PACK: bool>(&self, span: Span) {
        assert!(span.skip <= self.len && span.len <= self.len - span.skip);
        if !self.is_contiguous() {
            // SAFETY: as the caller promised, and as has just been checked.
            return unsafe { self.copy_by_plan::<PACK>(span) };
        }
        let here = self.start.wrapping_add(span.skip);
        let (from, to) = if PACK { (here, span.packed) } else { (span.packed, here) };
        // SAFETY: the span lies in the buffer, which its maker keeps valid.
        unsafe { move_bytes(from, to, span.len) }
    }

    /// # Safety
    /// The span must be valid and lie in the buffer.
    #[inline(never)]
    unsafe fn copy_by_plan<const PACK: bool>(&self, span: Span) {
        let layout = self.derived.as_ref().map_or_else(|| Layout::of(self.basic), |it| &it.layout);
        let span = Span { skip: self.skip + span.skip, ..span };
        // SAFETY: as the caller promised. A buffer that is not contiguous is not empty.
        unsafe { layout.plan.copy_repeated::<PACK>(self.start, layout.extent(), span) }
    }
}

/// A division takes as long as a hundred other instructions, and most sizes need none.
#[inline(always)]
pub fn quotient(len: usize, parts: usize) -> usize {
    if parts.is_power_of_two() { len >> parts.trailing_zeros() } else { len / parts }
}

/// Whether the system has `len` bytes to give. A failed allocation ends the job.
pub fn can_allocate(len: usize) -> bool {
    use std::alloc::{GlobalAlloc, Layout, System};
    let Ok(layout) = Layout::array::<u8>(len.max(1)) else { return false };
    // SAFETY: the layout is not empty, and the block is freed with it.
    unsafe {
        // The optimiser may take an unused allocation to have succeeded.
        let block = std::hint::black_box(System.alloc(layout));
        if !block.is_null() {
            System.dealloc(block, layout);
        }
        !block.is_null()
    }
}
