//! The triple that names data: an address, a count and a datatype.

use super::natural;
use crate::datatype;
use crate::error::{Result, fail};
use mpi_core::{Basic, Buffer, Datatype, ErrorClass};

/// No object lies below this address, so data that would is a null pointer's.
const FIRST_PAGE: isize = 4096;

/// A buffer argument, which may be `MPI_BOTTOM` or `MPI_IN_PLACE`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Address(*mut u8);

impl Address {
    /// # Safety
    /// Rule 1 must hold for it.
    #[inline(always)]
    pub unsafe fn new(start: *mut u8) -> Self {
        Self(start)
    }

    #[inline(always)]
    pub fn pointer(self) -> *mut u8 {
        self.0
    }

    #[inline(always)]
    pub fn is_in_place(self) -> bool {
        self.0.addr() == usize::MAX
    }

    /// The address `bytes` further on, as a displacement of the program's says.
    pub fn offset(self, bytes: isize) -> Self {
        if self.is_in_place() { self } else { Self(self.0.wrapping_offset(bytes)) }
    }

    /// Checks the triple. The datatype must be committed, and this must not be `MPI_IN_PLACE`.
    #[inline(always)]
    pub fn buffer(self, count: i64, datatype: i32) -> Result<Buffer> {
        match self.plain(count, datatype) {
            // SAFETY: rule 1.
            Some(plain) => {
                Ok(unsafe { Buffer::typed(self.0, count as usize, &plain.basic.into()) })
            }
            None => self.any_buffer(count, datatype),
        }
    }

    /// The short way, for a predefined datatype with no gaps and arguments that are plainly right.
    #[inline(always)]
    pub fn plain(self, count: i64, datatype: i32) -> Option<Elements> {
        let (basic, size) = datatype::dense(datatype)?;
        let is_plain = count.cast_unsigned() < 1 << 56 && self.0.addr().cast_signed() > 0;
        is_plain.then(|| Elements { basic, start: self.0, len: count as usize * size })
    }

    #[inline(never)]
    fn any_buffer(self, count: i64, datatype: i32) -> Result<Buffer> {
        let count = natural(count, ErrorClass::Count, "the count")?;
        self.elements(count, &datatype::committed(datatype)?)
    }

    /// As [`Address::buffer`], for a count and a datatype that have been checked.
    pub fn elements(self, count: usize, datatype: &Datatype) -> Result<Buffer> {
        let bytes = count.checked_mul(datatype.size()).filter(|&len| isize::try_from(len).is_ok());
        let Some((bytes, (lowest, _))) = bytes.zip(datatype.span(count)) else {
            return fail!(Count, "{count} elements of the datatype do not fit in memory");
        };
        if bytes > 0 && self.is_in_place() {
            return fail!(Buffer, "MPI_IN_PLACE is not allowed for this buffer");
        }
        if bytes > 0 && self.0.wrapping_offset(lowest).addr().cast_signed() < FIRST_PAGE {
            return fail!(Buffer, "the buffer is a null pointer, but its count is {count}");
        }
        // SAFETY: rule 1.
        Ok(unsafe { Buffer::typed(self.0, count, datatype) })
    }
}

/// Elements of a predefined datatype that lie side by side.
pub struct Elements {
    basic: Basic,
    start: *mut u8,
    len: usize,
}

impl Elements {
    #[inline(always)]
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: rule 1, and the address is not null.
        unsafe { std::slice::from_raw_parts(self.start, self.len) }
    }
}
