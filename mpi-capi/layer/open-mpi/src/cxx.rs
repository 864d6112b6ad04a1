//! What programs take from Open MPI 4's `libmpi_cxx.so.40`. Its `mpi.h` includes the C++ bindings,
//! which MPI 3.0 removed, so every program from its `mpicxx` names these whether it uses them or not.

use crate::extensions::refuse;
use crate::generated::{self, Comm};
use crate::objects::Objects;
use mpi_layer::{Word, aliases};
use std::mem::transmute;

/// An object of any class for a handle.
#[repr(C)]
struct Wrapper {
    /// The constructor of the derived class sets it.
    _virtual_functions: Word,
    handle: Word,
}

/// `MPI_COMM_NULL` in Fortran.
const COMM_NULL: usize = 2;

extern "C" fn new_comm(this: &mut Wrapper) {
    this.handle = Comm::ALL[COMM_NULL].expose_provenance();
}

extern "C" fn copy_comm(this: &mut Wrapper, other: &Wrapper) {
    this.handle = other.handle;
}

aliases!(new_comm: _ZN3MPI4CommC1Ev _ZN3MPI4CommC2Ev);
aliases!(copy_comm: _ZN3MPI4CommC1ERKNS_9Comm_NullE _ZN3MPI4CommC2ERKNS_9Comm_NullE);

macro_rules! destructors {
    ($($symbol:ident = $call:ident;)*) => {$(
        #[unsafe(no_mangle)]
        extern "C-unwind" fn $symbol(this: &mut Wrapper) {
            type Free = unsafe extern "C-unwind" fn(*mut Word) -> i32;
            // SAFETY: the call takes the address of a handle.
            unsafe { transmute::<*const (), Free>(generated::$call as _)(&mut this.handle) };
        }
    )*};
}

destructors! {
    _ZN3MPI3Win4FreeEv = MPI_Win_free;
    _ZN3MPI8Datatype4FreeEv = MPI_Type_free;
    _ZN3MPI4File5CloseEv = MPI_File_close;
}

extern "C-unwind" fn operation() -> i32 {
    let reason = c"Keel takes no callback from Open MPI's C++ bindings; use MPI's C interface";
    refuse(c"MPI::Op::Init", reason, None)
}

aliases!(operation: ompi_op_set_cxx_callback ompi_mpi_cxx_op_intercept);
