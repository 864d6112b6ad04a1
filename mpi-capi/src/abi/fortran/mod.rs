//! What Fortran's entry points need to turn its arguments into C's.

mod addresses;
mod arguments;
mod callbacks;
mod descriptor;
pub mod sections;
mod strings;
mod types;

pub use addresses::*;
pub use arguments::*;
pub use callbacks::is_null_conversion;
pub(super) use mpi_layer::aliases;
pub use strings::*;

use super::MPI_UNDEFINED;

/// `mpi_f08` passes null if the program leaves `ierror` out.
///
/// # Safety
/// Rule 1 must hold for it.
#[inline(always)]
pub unsafe fn finish(ierror: *mut i32, code: i32) {
    if !ierror.is_null() {
        // SAFETY: as the caller promised.
        unsafe { *ierror = code }
    }
}

/// Turns C's places in a list into Fortran's.
///
/// # Safety
/// There must be `len` of them, unless that is `MPI_UNDEFINED`.
#[inline(always)]
pub unsafe fn count_from_one(indices: *mut i32, len: i32) {
    for at in 0..len {
        // SAFETY: as the caller promised.
        let index = unsafe { &mut *indices.add(at as usize) };
        *index += i32::from(*index != MPI_UNDEFINED);
    }
}
