//! How error classes and codes are numbered, which the engine does in the program's ABI.
//!
//! In MPICH's a code has its class in the low byte, and a serial number above that. In the others
//! a code is its class: they leave little room, and Open MPI's programs compare one with the other.

use super::layer::{attached, program};
use super::{MPI_ERR_LASTCODE, MPI_SUCCESS};

const CLASS_BITS: u32 = 8;

/// The program's number for one of the engine's constants.
pub fn program_class(class: i32) -> i32 {
    program::CLASSES.iter().find(|it| it.in_engine() == class).map_or(class, |it| it.get())
}

/// The engine's constant for one of the program's classes, or else a number that is none.
pub fn engine_class(class: i32) -> i32 {
    program::CLASSES.iter().find(|it| it.get() == class).map_or(-1, |it| it.in_engine())
}

/// A code of `class`, with the serial number after that of the code `last`.
pub fn next_error_code(last: i32, class: i32) -> i32 {
    match attached() {
        Some(_) => class,
        None => ((last >> CLASS_BITS) % (MPI_ERR_LASTCODE >> CLASS_BITS) + 1) << CLASS_BITS | class,
    }
}

/// The class of any code but those that the program added.
pub fn class_of_code(code: i32) -> Option<i32> {
    let has_serial = attached().is_none() && code != MPI_ERR_LASTCODE;
    let class = if has_serial { code & ((1 << CLASS_BITS) - 1) } else { code };
    // Programs count through the classes, so those that Keel has no name for are classes too.
    let last = program::MPI_ERR_ABI.get().max(program::MPI_ERR_VALUE_TOO_LARGE.get());
    let is_class = class <= last || engine_class(class) != -1;
    (code >= 0 && is_class && (class != MPI_SUCCESS || code == class)).then_some(class)
}
