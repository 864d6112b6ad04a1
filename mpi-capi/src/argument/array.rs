//! Arrays, whose lengths only the function behind the entry point knows.

use crate::abi::*;
use crate::checks;
use crate::error::{Result, fail};
use std::cell::Cell;

#[derive(Clone, Copy)]
pub struct Array<T> {
    start: *mut T,
    name: &'static str,
}

impl<T: Copy> Array<T> {
    /// # Safety
    /// Unless null, it must be valid during the call for the length that MPI gives it.
    #[inline(always)]
    pub unsafe fn new(start: *mut T, name: &'static str) -> Self {
        Self { start, name }
    }

    /// The first `len` elements, to read and write in place.
    #[inline(always)]
    pub fn cells(&self, len: usize) -> Result<&[Cell<T>]> {
        if len == 0 {
            return Ok(&[]);
        }
        if self.start.is_null() {
            return fail!(Arg, "{} is a null pointer", self.name);
        }
        // SAFETY: rule 1, and cells may alias.
        Ok(unsafe { std::slice::from_raw_parts(self.start.cast(), len) })
    }

    /// The same, which the simulator compares with the array's length. The engine must not be held.
    #[inline(always)]
    pub fn checked_cells(&self, len: usize) -> Result<&[Cell<T>]> {
        checks::bytes(self.name, self.start, len);
        self.cells(len)
    }

    pub fn read(&self, len: usize) -> Result<Vec<T>> {
        Ok(self.checked_cells(len)?.iter().map(Cell::get).collect())
    }

    pub fn write(&self, values: &[T]) -> Result {
        self.checked_cells(values.len())?
            .iter()
            .zip(values)
            .for_each(|(cell, &value)| cell.set(value));
        Ok(())
    }
}

/// An array whose width depends on the form of the function.
#[derive(Clone, Copy)]
pub enum Integers {
    Narrow(Array<i32>),
    Wide(Array<i64>),
}

impl Integers {
    /// Looks up one of the first `len`, with no copy.
    #[inline(always)]
    pub fn first(&self, len: usize) -> Result<impl Fn(usize) -> i64> {
        let (narrow, wide) = match self {
            Self::Narrow(array) => (array.cells(len)?, &[][..]),
            Self::Wide(array) => (&[][..], array.cells(len)?),
        };
        Ok(|at: usize| narrow.get(at).map_or_else(|| wide[at].get(), |it| it.get().into()))
    }

    pub fn read(&self, len: usize) -> Result<Vec<i64>> {
        match self {
            Self::Narrow(array) => {
                Ok(array.checked_cells(len)?.iter().map(|it| it.get().into()).collect())
            }
            Self::Wide(array) => array.read(len),
        }
    }
}

/// Where to store places in a list.
pub struct Indices {
    array: Array<i32>,
}

impl Indices {
    pub fn new(array: Array<i32>) -> Self {
        Self { array }
    }

    pub fn check(&self, len: usize) -> Result {
        self.array.checked_cells(len).map(drop)
    }

    pub fn set(&self, at: usize, index: usize) -> Result {
        self.array.cells(at + 1).map(|cells| cells[at].set(index as i32))
    }

    /// Stores the one result of `MPI_Waitany`, which may be that there is none.
    pub fn set_only(&self, index: Option<usize>) -> Result {
        match index {
            Some(index) => self.set(0, index),
            None => self.array.cells(1).map(|cells| cells[0].set(MPI_UNDEFINED)),
        }
    }
}

/// The weights of a graph's edges.
#[derive(Clone, Copy)]
pub enum Weights {
    Unweighted,
    /// `MPI_WEIGHTS_EMPTY` is given as a null array.
    Given(Array<i32>),
}

impl Weights {
    /// # Safety
    /// As for [`Array::new`].
    pub unsafe fn new(start: *mut i32, name: &'static str) -> Self {
        if std::ptr::eq(start, MPI_UNWEIGHTED) {
            return Self::Unweighted;
        }
        let is_empty = std::ptr::eq(start, MPI_WEIGHTS_EMPTY);
        Self::Given(Array { start: if is_empty { std::ptr::null_mut() } else { start }, name })
    }
}
