//! The triple that names data: an address, a count and a datatype.

use super::natural;
use crate::constants::MPI_DATATYPE_NULL;
use crate::datatype;
use crate::error::{Result, fail};
use mpi_core::{Basic, Buffer, Datatype, Dense, ErrorClass};

/// No object lies below this address, so data that would is a null pointer's.
const FIRST_PAGE: isize = 4096;
/// Below this, no count of a predefined datatype overflows.
const PLAIN_COUNTS: u64 = 1 << 56;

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
        self.dense(count, datatype)
            .map_or_else(|| self.any_buffer(count, datatype), |data| Ok(data.into()))
    }

    /// The same, for a predefined datatype with no gaps and arguments that are plainly right.
    #[inline(always)]
    pub fn dense(self, count: i64, datatype: i32) -> Option<Dense> {
        let (basic, size) = datatype::dense(datatype)?;
        if count.cast_unsigned() >= PLAIN_COUNTS {
            return None;
        } else if !self.is_plain() {
            mpi_core::unlikely();
            (count == 0).then_some(())?;
        }
        // SAFETY: rule 1.
        Some(unsafe { Dense::new(self.0, count as usize * size, basic) })
    }

    /// The same for a derived datatype whose elements have no gaps, with its type forgotten.
    #[inline(always)]
    pub fn gapless(self, count: i64, datatype: i32) -> Option<Dense> {
        let (datatype, count) = (datatype::find_made(datatype)?, usize::try_from(count).ok()?);
        let start = self.0.wrapping_offset(datatype.gapless_offset(count)?);
        let len = count.checked_mul(datatype.size()).filter(|&len| (len as u64) < PLAIN_COUNTS)?;
        let is_plain = self.is_plain() && start.addr().cast_signed() >= FIRST_PAGE;
        // SAFETY: rule 1.
        is_plain.then(|| unsafe { Dense::new(start, len, Basic::Byte) })
    }

    /// Whether it is neither null nor `MPI_IN_PLACE`.
    #[inline(always)]
    fn is_plain(self) -> bool {
        self.0.addr().cast_signed() > 0
    }

    #[inline(never)]
    fn any_buffer(self, count: i64, datatype: i32) -> Result<Buffer> {
        // MPICH allows this, and so programs do it.
        if count == 0 && datatype == MPI_DATATYPE_NULL {
            return Ok(Buffer::empty());
        }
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
