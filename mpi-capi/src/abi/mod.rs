//! The MPICH ABI: its values, layouts and symbols. No other module knows any of them.
//!
//! The others get handles as types that they cannot see into, and may compare an integer constant
//! for equality only. This module converts, and checks nothing.

mod cxx;
mod exports;
mod file;
pub mod fortran;
mod handle;
mod status;
mod tools;

pub use constants::*;
pub use file::*;
pub use handle::*;
pub use status::{RawStatus, STATUS_IGNORE};
pub use tools::*;

#[allow(dead_code, reason = "the table has every constant of the ABI")]
mod constants {
    use super::handle::*;
    use mpi_core::ErrorClass;

    include!(concat!(env!("OUT_DIR"), "/constants.rs"));
}

pub const IN_PLACE: *mut u8 = std::ptr::without_provenance_mut(usize::MAX);

/// `MPI_BUFFER_AUTOMATIC`.
pub const AUTOMATIC: *mut u8 = std::ptr::without_provenance_mut(usize::MAX - 1);

/// Whether a buffer is neither `MPI_BOTTOM` nor `MPI_IN_PLACE`.
#[inline(always)]
pub fn names_memory(buffer: *mut u8) -> bool {
    buffer.addr().cast_signed() > 0
}

static SENTINELS: [i32; 2] = [0; 2];
#[unsafe(no_mangle)]
pub static MPI_UNWEIGHTED: &i32 = &SENTINELS[0];
#[unsafe(no_mangle)]
pub static MPI_WEIGHTS_EMPTY: &i32 = &SENTINELS[1];

/// An error code has its class in the low byte, and a serial number above that.
const CLASS_BITS: u32 = 8;
/// That of MPICH 5. Its classes have no gaps, and programs count through them.
const LAST_CLASS: i32 = 81;

/// A code of `class`, with the serial number after that of the code `last`.
pub fn next_error_code(last: i32, class: i32) -> i32 {
    ((last >> CLASS_BITS) % (MPI_ERR_LASTCODE >> CLASS_BITS) + 1) << CLASS_BITS | class
}

/// The class of any code but those that the program added.
pub fn class_of_code(code: i32) -> Option<i32> {
    let class = if code == MPI_ERR_LASTCODE { code } else { code & ((1 << CLASS_BITS) - 1) };
    let is_class = class <= LAST_CLASS || class == MPI_ERR_LASTCODE;
    (code >= 0 && is_class && (class != MPI_SUCCESS || code == class)).then_some(class)
}

/// `MPI_COMM_DUP_FN` and its kin in C.
#[unsafe(export_name = "MPIR_Dup_fn")]
extern "C" fn dup(_: i32, _: i32, _: isize, old: isize, new: &mut isize, flag: &mut i32) -> i32 {
    (*new, *flag) = (old, 1);
    MPI_SUCCESS
}
