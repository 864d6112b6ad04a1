//! The MPICH ABI: its values, layouts and symbols. No other module knows any of them.
//!
//! The others get handles as types that they cannot see into, and may compare an integer constant
//! for equality only. This module converts, and checks nothing. A program with another ABI calls
//! these entry points through a layer, and `layer.rs` has the little that the layer cannot convert.

mod codes;
mod exports;
mod extensions;
mod file;
pub mod fortran;
mod handle;
mod layer;
mod status;
mod tools;

pub use codes::*;
pub use constants::*;
pub use extensions::ERRORS_THROW_EXCEPTIONS;
pub use file::*;
pub use handle::*;
pub use layer::{abi_version, longest_info_key, program, program_rank, program_tag};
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

// `MPI_COMM_DUP_FN` and its kin in C.
mpi_layer::aliases!(mpi_layer::predefined::copy_in_c::<true>: MPIR_Dup_fn);
