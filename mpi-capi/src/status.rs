//! `MPI_Status`, and the calls that read and write one.

use crate::argument::{IntegerOut, natural};
use crate::constants::{MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_SUCCESS, MPI_UNDEFINED};
use crate::datatype;
use crate::error::{Result, fail};
use mpi_core::{ErrorClass, Status};
use std::cell::Cell;

/// The address of `MPI_STATUS_IGNORE` and `MPI_STATUSES_IGNORE` in C.
pub const IGNORE: usize = 1;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct RawStatus {
    bytes_low: u32,
    bytes_high_and_cancelled: u32,
    source: i32,
    tag: i32,
    pub error: i32,
}

impl RawStatus {
    /// MPI 4.1, section 3.7.3.
    pub const EMPTY: Self = Self {
        bytes_low: 0,
        bytes_high_and_cancelled: 0,
        source: MPI_ANY_SOURCE,
        tag: MPI_ANY_TAG,
        error: MPI_SUCCESS,
    };

    #[inline(always)]
    pub fn with_error(self, error: i32) -> Self {
        Self { error, ..self }
    }

    fn bytes(self) -> usize {
        (self.bytes_high_and_cancelled as usize >> 1) << 32 | self.bytes_low as usize
    }

    fn is_cancelled(self) -> bool {
        self.bytes_high_and_cancelled & 1 != 0
    }

    #[inline(always)]
    fn with(self, bytes: usize, is_cancelled: bool) -> Self {
        let bytes_high_and_cancelled = ((bytes >> 32) as u32) << 1 | u32::from(is_cancelled);
        Self { bytes_low: bytes as u32, bytes_high_and_cancelled, ..self }
    }
}

/// Where a call stores one status or many, unless the program ignores them.
#[derive(Clone, Copy)]
pub struct Statuses(*mut RawStatus);

impl Statuses {
    /// # Safety
    /// Rule 1 must hold for it. It may be null only if it is [`Statuses::check`]ed.
    #[inline(always)]
    pub unsafe fn new(start: *mut RawStatus) -> Self {
        Self(start)
    }

    #[inline(always)]
    pub fn check(self, len: usize) -> Result {
        if self.0.is_null() && len > 0 {
            return fail!(Arg, "array_of_statuses is a null pointer, not MPI_STATUSES_IGNORE");
        }
        Ok(())
    }

    #[inline(always)]
    pub fn is_ignored(self) -> bool {
        self.0.addr() == IGNORE
    }

    /// Those from `index` on.
    #[inline(always)]
    pub fn at(self, index: usize) -> Self {
        if self.is_ignored() { self } else { Self(self.0.wrapping_add(index)) }
    }

    #[inline(always)]
    pub fn update(self, change: impl FnOnce(RawStatus) -> RawStatus) {
        if !self.is_ignored() {
            // SAFETY: rule 1.
            unsafe { self.0.write(change(self.0.read())) }
        }
    }

    /// Leaves the error field alone (MPI 4.1, section 3.2.5).
    #[inline(always)]
    pub fn set(self, status: &Status) {
        let (source, tag) = (status.source.cast_signed(), status.tag);
        self.update(|old| RawStatus { source, tag, ..old.with(status.len, status.cancelled) });
    }

    /// Stores how an operation ended, and returns its error.
    #[inline(always)]
    pub fn deliver(self, status: Status) -> Result {
        self.set(&status);
        status.error.map_or(Ok(()), |error| Err(error.into()))
    }

    pub fn set_empty(self) {
        self.update(|_| RawStatus::EMPTY);
    }

    #[inline(always)]
    pub fn set_error(self, error: i32) {
        self.update(|old| old.with_error(error));
    }
}

pub fn get_count(status: &Cell<RawStatus>, datatype: i32, count: IntegerOut) -> Result {
    match (status.get().bytes(), datatype::get(datatype)?.size()) {
        (0, _) => count.set_or_undefined(0),
        (bytes, size) if bytes.is_multiple_of(size) => count.set_or_undefined(bytes / size),
        _ => count.set_or_undefined(MPI_UNDEFINED),
    }
    Ok(())
}

pub fn get_elements(status: &Cell<RawStatus>, datatype: i32, count: IntegerOut) -> Result {
    match datatype::get(datatype)?.elements(status.get().bytes()) {
        Some(elements) => count.set_or_undefined(elements),
        None => count.set_or_undefined(MPI_UNDEFINED),
    }
    Ok(())
}

pub fn status_set_elements(status: &Cell<RawStatus>, datatype: i32, count: i64) -> Result {
    let elements = natural(count, ErrorClass::Count, "count")?;
    let bytes = datatype::get(datatype)?.bytes_of(elements);
    let Some(bytes) = bytes.filter(|&bytes| isize::try_from(bytes).is_ok()) else {
        return fail!(Count, "{count} elements of the datatype do not fit in memory");
    };
    status.update(|old| old.with(bytes, old.is_cancelled()));
    Ok(())
}

pub fn test_cancelled(status: &Cell<RawStatus>, flag: &Cell<i32>) -> Result {
    flag.set(status.get().is_cancelled().into());
    Ok(())
}

pub fn status_set_cancelled(status: &Cell<RawStatus>, flag: bool) -> Result {
    status.update(|old| old.with(old.bytes(), flag));
    Ok(())
}

/// A status is the same five integers in C and in Fortran.
pub fn convert(from: &Cell<RawStatus>, to: &Cell<RawStatus>) -> Result {
    if [from, to].iter().any(|it| crate::fortran::status(it.as_ptr()).addr() == IGNORE) {
        return fail!(Arg, "MPI_F_STATUS_IGNORE is not a status");
    }
    to.set(from.get());
    Ok(())
}
