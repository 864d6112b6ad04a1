//! The program's raw arguments, wrapped so that the functions behind the entry points are safe
//! code. Only the entry points make these, under rule 1.

mod array;
mod buffer;
mod place;
mod text;
mod word;

pub use array::{Array, Indices, Integers, Weights};
pub use buffer::{Address, Blocks, Checked, Data};
pub use place::Place;
pub use text::{Strings, TextOut, c_text};
pub use word::{Language, Word, WordOut};

use crate::abi::*;
use crate::error::{Failure, Result, fail};
use mpi_core::ErrorClass;
use std::cell::Cell;
use std::fmt::Display;

/// A function of the user's, to be cast to its real type.
pub type Untyped = unsafe extern "C-unwind" fn();
pub type Callback = Option<Untyped>;

/// Results are cells, because a program may pass one address twice.
///
/// # Safety
/// The pointer must be valid for the call.
#[inline(always)]
pub unsafe fn cell<'a, T>(pointer: *mut T) -> &'a Cell<T> {
    // SAFETY: as the caller promised, and a cell has the layout of its value.
    unsafe { &*pointer.cast() }
}

/// Which form of a function was called.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Width {
    Narrow,
    /// The one that ends in `_c`.
    Wide,
}

/// A result whose width depends on the form of the function.
#[derive(Clone, Copy)]
pub enum IntegerOut<'a> {
    Narrow(&'a Cell<i32>),
    Wide(&'a Cell<i64>),
}

impl IntegerOut<'_> {
    pub fn get(self) -> i64 {
        match self {
            Self::Narrow(cell) => cell.get().into(),
            Self::Wide(cell) => cell.get(),
        }
    }

    pub fn set<T: TryInto<i64> + Display + Copy>(self, value: T) -> Result {
        if !self.try_set(value) {
            return fail!(ValueTooLarge, "{value} does not fit the result; use the call's _c form");
        }
        Ok(())
    }

    /// Stores `MPI_UNDEFINED` if the value does not fit.
    pub fn set_or_undefined(self, value: impl TryInto<i64>) {
        if !self.try_set(value) {
            self.try_set(MPI_UNDEFINED);
        }
    }

    fn try_set(self, value: impl TryInto<i64>) -> bool {
        let Ok(value) = value.try_into() else { return false };
        match self {
            Self::Narrow(cell) => i32::try_from(value).map(|value| cell.set(value)).is_ok(),
            Self::Wide(cell) => {
                cell.set(value);
                true
            }
        }
    }
}

/// Refuses a negative `value`, which is the argument `name`.
#[inline(always)]
pub fn natural(value: impl Into<i64>, class: ErrorClass, name: &str) -> Result<usize> {
    #[cold]
    #[inline(never)]
    fn negative(value: i64, class: ErrorClass, name: &str) -> Failure {
        Failure::new(class, format!("{name} is {value}, but must not be negative"))
    }
    let value = value.into();
    usize::try_from(value).map_err(|_| negative(value, class, name))
}
