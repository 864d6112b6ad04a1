//! `MPI_Status`, and the calls that read and write one.

use crate::abi::*;
use crate::argument::{IntegerOut, natural};
use crate::error::{Result, fail};
use crate::{checks, datatype};
use mpi_core::{ErrorClass, Status};
use std::cell::Cell;

/// MPI 4.1, section 3.7.3.
pub fn empty() -> RawStatus {
    let mut status = RawStatus::default();
    (status.source, status.tag, status.error) = (MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_SUCCESS);
    status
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
        if self.0.is_null() && !self.is_ignored() && len > 0 {
            return fail!(Arg, "array_of_statuses is a null pointer, not MPI_STATUSES_IGNORE");
        }
        if !self.is_ignored() {
            checks::bytes("array_of_statuses", self.0, len);
        }
        Ok(())
    }

    #[inline(always)]
    pub fn is_ignored(self) -> bool {
        self.0 == STATUS_IGNORE
    }

    /// Those from `index` on.
    #[inline(always)]
    pub fn at(self, index: usize) -> Self {
        if self.is_ignored() { self } else { Self(self.0.wrapping_add(index)) }
    }

    #[inline(always)]
    pub fn update(self, change: impl FnOnce(&mut RawStatus)) {
        if !self.is_ignored() {
            // SAFETY: rule 1.
            change(unsafe { &mut *self.0 })
        }
    }

    /// Leaves the error field alone (MPI 4.1, section 3.2.5).
    #[inline(always)]
    pub fn set(self, status: &Status) {
        self.update(|it| {
            *it = it.with(status.len, status.cancelled);
            (it.source, it.tag) = (status.source.cast_signed(), status.tag);
        });
    }

    /// Stores how an operation ended, and returns its error.
    #[inline(always)]
    pub fn deliver(self, status: Status) -> Result {
        self.set(&status);
        status.error.map_or(Ok(()), |error| Err(error.into()))
    }

    pub fn set_empty(self) {
        self.update(|it| *it = empty());
    }

    #[inline(always)]
    pub fn set_error(self, error: i32) {
        self.update(|it| it.error = error);
    }
}

pub fn get_count(status: &Cell<RawStatus>, datatype: TypeHandle, count: IntegerOut) -> Result {
    match (status.get().bytes(), datatype::get(datatype)?.size()) {
        (0, _) => count.set_or_undefined(0),
        (bytes, size) if bytes.is_multiple_of(size) => count.set_or_undefined(bytes / size),
        _ => count.set_or_undefined(MPI_UNDEFINED),
    }
    Ok(())
}

pub fn get_elements(status: &Cell<RawStatus>, datatype: TypeHandle, count: IntegerOut) -> Result {
    match datatype::get(datatype)?.elements(status.get().bytes()) {
        Some(elements) => count.set_or_undefined(elements),
        None => count.set_or_undefined(MPI_UNDEFINED),
    }
    Ok(())
}

pub fn status_set_elements(status: &Cell<RawStatus>, datatype: TypeHandle, count: i64) -> Result {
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

/// Between C's status and Fortran's, either way.
pub fn convert<A: Copy, B: From<A>>(from: &Cell<A>, to: &Cell<B>) -> Result {
    if [from.as_ptr().cast(), to.as_ptr().cast()].map(fortran::status).contains(&STATUS_IGNORE) {
        return fail!(Arg, "MPI_F_STATUS_IGNORE is not a status");
    }
    to.set(from.get().into());
    Ok(())
}

pub fn status_get_source(status: &Cell<RawStatus>, source: &Cell<i32>) -> Result {
    source.set(status.get().source);
    Ok(())
}

pub fn status_get_tag(status: &Cell<RawStatus>, tag: &Cell<i32>) -> Result {
    tag.set(status.get().tag);
    Ok(())
}

pub fn status_get_error(status: &Cell<RawStatus>, error: &Cell<i32>) -> Result {
    error.set(status.get().error);
    Ok(())
}

fn change(status: &Cell<RawStatus>, change: impl FnOnce(&mut RawStatus)) -> Result {
    let mut changed = status.get();
    change(&mut changed);
    status.set(changed);
    Ok(())
}

pub fn status_set_source(status: &Cell<RawStatus>, source: i32) -> Result {
    change(status, |it| it.source = source)
}

pub fn status_set_tag(status: &Cell<RawStatus>, tag: i32) -> Result {
    change(status, |it| it.tag = tag)
}

pub fn status_set_error(status: &Cell<RawStatus>, error: i32) -> Result {
    change(status, |it| it.error = error)
}
