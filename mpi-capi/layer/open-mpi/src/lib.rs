//! `libmpi.so.40`: the ABI of Open MPI 4 and 5, as a layer over the engine. Read `mpi-layer` first,
//! then `objects.rs`.
//!
//! It also has the symbols of Open MPI's Fortran and C++ libraries, which are installed empty.

#![allow(non_snake_case, non_upper_case_globals, reason = "the ABI decides the names")]

mod c;
mod cxx;
mod extensions;
mod fortran;
mod objects;

use mpi_layer::{Abi, AbiName};

struct This;

impl Abi for This {
    const NAME: AbiName = AbiName::OpenMpi;
    const STATUS_BYTES: usize = 24;
    type Rank = generated::Rank;
    type Tag = generated::Tag;
}

mpi_layer::attach!(This, generated::for_callback);

/// Rule 1 covers its `unsafe` blocks.
#[allow(unused, clippy::all, clippy::undocumented_unsafe_blocks)]
mod generated {
    use crate::extensions::refuse_split;
    use crate::fortran::given;
    use crate::objects::{Object, Objects, Pointer};
    use crate::{This, c, fortran};
    use mpi_layer::predefined::{TypeTable, equal, size, unequal};
    use mpi_layer::*;
    use std::mem::transmute;

    include!(concat!(env!("OUT_DIR"), "/layer.rs"));
}
