//! The triple that names data: an address, a count and a datatype.

use super::{Integers, natural};
use crate::abi::*;
use crate::datatype;
use crate::error::{Result, fail};
use mpi_core::{Buffer, BufferRef, Datatype, ErrorClass};

/// No object lies below this address, so data that would is a null pointer's.
const FIRST_PAGE: isize = 4096;
/// Below this, no count of a predefined datatype overflows.
const SAFE_COUNTS: u64 = 1 << 56;

/// A buffer argument, which may be `MPI_BOTTOM` or `MPI_IN_PLACE`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Address(*mut u8);

/// A triple that has passed its checks. It is valid for the length of the call.
pub type Checked = BufferRef<'static>;

/// A buffer with its count and datatype, not yet checked.
#[derive(Clone, Copy)]
pub struct Data(pub Address, pub i64, pub TypeHandle);

/// A buffer with a count and a displacement for each peer, and one datatype or an array of them.
#[derive(Clone, Copy)]
pub struct Blocks<T = TypeHandle>(pub Address, pub Integers, pub Integers, pub T);

impl Data {
    #[inline(always)]
    pub fn buffer(self) -> Result<Buffer> {
        self.0.buffer(self.1, self.2)
    }

    #[inline(always)]
    pub fn checked(self) -> Result<Checked> {
        self.0.checked(self.1, self.2)
    }
}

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
        self.0 == IN_PLACE
    }

    /// The address `bytes` further on, as a displacement of the program's says.
    pub fn offset(self, bytes: isize) -> Self {
        if self.is_in_place() { self } else { Self(self.0.wrapping_offset(bytes)) }
    }

    /// Checks the triple. The datatype must be committed, and this must not be `MPI_IN_PLACE`.
    #[inline(always)]
    pub fn checked(self, count: i64, datatype: TypeHandle) -> Result<Checked> {
        Ok(match self.fast_path(count, datatype) {
            Some(checked) => checked,
            None => self.slow_path(count, datatype)?,
        })
    }

    /// The same at a displacement, which must not hide a null pointer from the fast path.
    #[inline(always)]
    pub fn checked_at(self, bytes: isize, count: i64, datatype: TypeHandle) -> Result<Checked> {
        let there = Self(self.0.wrapping_offset(bytes));
        match there.fast_path(count, datatype).filter(|_| names_memory(self.0)) {
            Some(checked) => Ok(checked),
            None => self.offset(bytes).slow_path(count, datatype),
        }
    }

    #[inline(always)]
    pub fn buffer(self, count: i64, datatype: TypeHandle) -> Result<Buffer> {
        Ok(self.checked(count, datatype)?.into())
    }

    /// The same for the calls that programs time. `work` is compiled apart for the usual buffer.
    #[inline(always)]
    pub fn with_buffer<T>(
        self,
        count: i64,
        datatype: TypeHandle,
        work: impl FnOnce(&Buffer) -> Result<T>,
    ) -> Result<T> {
        match self.fast_path(count, datatype) {
            // It owns nothing, which the compiler cannot see.
            Some(buffer) => work(&std::mem::ManuallyDrop::new(buffer.into())),
            None => fabric_trait::hint::out_of_line(move || {
                work(&self.slow_path(count, datatype)?.into())
            }),
        }
    }

    /// A predefined datatype with no gaps, and arguments that need no further check.
    #[inline(always)]
    fn fast_path(self, count: i64, datatype: TypeHandle) -> Option<Checked> {
        let (basic, size) = datatype.contiguous()?;
        let is_empty = || {
            fabric_trait::hint::unlikely();
            count == 0
        };
        let is_right = count.cast_unsigned() < SAFE_COUNTS && (names_memory(self.0) || is_empty());
        // SAFETY: rule 1.
        is_right.then(|| unsafe { Checked::predefined(self.0, count as usize * size, basic) })
    }

    #[inline(never)]
    fn slow_path(self, count: i64, datatype: TypeHandle) -> Result<Checked> {
        // MPICH allows this, and so programs do it.
        if count == 0 && datatype == MPI_DATATYPE_NULL {
            return Ok(Checked::default());
        }
        let count = natural(count, ErrorClass::Count, "the count")?;
        self.elements(count, datatype::committed_in_table(datatype)?)
    }

    /// As [`Address::checked`], for a count and a datatype that have been checked.
    #[inline]
    pub fn elements(self, count: usize, datatype: &Datatype) -> Result<BufferRef<'_>> {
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
        Ok(unsafe { BufferRef::typed(self.0, count, datatype) })
    }
}
