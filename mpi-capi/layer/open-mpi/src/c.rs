//! C's addresses that have a meaning of their own, and its predefined callbacks.

use mpi_layer::predefined::copy_in_c;
use mpi_layer::{IN_PLACE, Word, aliases};

#[inline(always)]
pub fn buffer(address: Word) -> Word {
    if address == 1 { IN_PLACE } else { address }
}

pub fn weights(address: Word) -> Word {
    mpi_layer::weights(address, [2, 3])
}

/// The predefined ones are real functions.
pub fn callback(function: Word) -> Word {
    function
}

/// `MPI_T_PVAR_ALL_HANDLES` is the engine's.
pub fn pvar_handle(handle: Word) -> Word {
    handle
}

pub extern "C" fn zero() -> i32 {
    0
}

aliases!(copy_in_c::<true>:
    OMPI_C_MPI_DUP_FN OMPI_C_MPI_COMM_DUP_FN OMPI_C_MPI_TYPE_DUP_FN OMPI_C_MPI_WIN_DUP_FN
);
aliases!(copy_in_c::<false>:
    OMPI_C_MPI_NULL_COPY_FN OMPI_C_MPI_COMM_NULL_COPY_FN
    OMPI_C_MPI_TYPE_NULL_COPY_FN OMPI_C_MPI_WIN_NULL_COPY_FN
);
aliases!(zero:
    OMPI_C_MPI_NULL_DELETE_FN OMPI_C_MPI_COMM_NULL_DELETE_FN
    OMPI_C_MPI_TYPE_NULL_DELETE_FN OMPI_C_MPI_WIN_NULL_DELETE_FN
);
