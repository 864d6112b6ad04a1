//! The predefined callbacks, under the names of `mpif.h` and those of MPICH's `mpi_f08`.

use super::aliases;
use crate::argument::Untyped;
use mpi_layer::predefined::nothing;

mpi_layer::attribute_callbacks!();

// The compiler cannot see into it, which is all that it is for (MPI 4.1, section 19.1.7).
aliases!(nothing: mpi_f_sync_reg_ pmpi_f_sync_reg_ mpi_f_sync_reg_f08ts_ pmpir_f_sync_reg_f08ts_);

// Tools built for MPICH call it to have the addresses in `addresses.rs` set, which they always are.
aliases!(nothing: mpirinitf_);

// Only their addresses matter.
aliases!(nothing:
    mpi_conversion_fn_null_ __mpi_f08_callbacks_MOD_mpi_conversion_fn_null
    mpi_conversion_fn_null_c_ __mpi_f08_callbacks_MOD_mpi_conversion_fn_null_c
);

/// Whether it is `MPI_CONVERSION_FN_NULL`.
pub fn is_null_conversion(function: Untyped) -> bool {
    let null: [Untyped; 4] = [
        mpi_conversion_fn_null_,
        mpi_conversion_fn_null_c_,
        __mpi_f08_callbacks_MOD_mpi_conversion_fn_null,
        __mpi_f08_callbacks_MOD_mpi_conversion_fn_null_c,
    ];
    null.iter().any(|&null| std::ptr::fn_addr_eq(function, null))
}
