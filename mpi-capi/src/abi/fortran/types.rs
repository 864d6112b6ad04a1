//! What would be in the object files of the modules: comparisons of handles, `MPI_Sizeof`, and the
//! tables by which gfortran knows a derived type. The names are generated from the table.

#![allow(non_upper_case_globals, reason = "the ABI decides the names")]

use super::descriptor::Descriptor;
use super::{aliases, finish};
use mpi_layer::predefined::{TypeTable, equal, size, unequal};

unsafe extern "C" fn element_size(array: *const Descriptor, size: &mut i32, ierror: *mut i32) {
    // SAFETY: rule 1.
    unsafe {
        *size = (*array).element as i32;
        finish(ierror, 0)
    }
}

include!(concat!(env!("OUT_DIR"), "/fortran_types.rs"));
