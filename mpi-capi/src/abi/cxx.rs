//! What MPICH 5's `libmpicxx.so.12` needs of MPICH itself. Libraries such as PnetCDF are linked
//! with it whether or not they use it, and would not load without these. It calls them only for a
//! callback that is written in the C++ bindings, which MPI 3.0 removed.

use crate::error::{Failure, Scope, raise};
use mpi_core::ErrorClass;

macro_rules! refused {
    ($($name:ident)*) => {$(
        #[unsafe(no_mangle)]
        extern "C-unwind" fn $name() -> i32 {
            let message = "Keel takes no callback from MPICH's C++ bindings; use MPI's C interface";
            raise(stringify!($name), Failure::new(ErrorClass::UnsupportedOperation, message.into()), Scope::Process)
        }
    )*};
}

refused! {
    MPII_Keyval_set_proxy MPIX_Op_create_x
    MPIX_Comm_create_errhandler_x MPIX_File_create_errhandler_x MPIX_Win_create_errhandler_x
}
