//! `libmpi.so.12`: MPI for C and Fortran, with the MPICH ABI. Its job is handles and argument
//! checks; `mpi-runtime` and `mpi-sim` do the rest.
//!
//! `table/functions` names the module of each function, and the entry points are generated
//! from it. Only `abi/` knows MPICH's values and layouts. Read `point_to_point/send.rs` first, then
//! `argument/` and `handle.rs`.
//!
//! The rules that make it sound, which the `unsafe` blocks cite:
//!
//! 1. A pointer that the program passes, unless null or one of MPI's special addresses, is valid
//!    for what MPI says the call does with it, and for as long as MPI says.
//! 2. A callback has the signature that MPI gives it.
//! 3. No handle is freed while a call that was given it is still checking its arguments or is
//!    taking part in a collective.
//! 4. A panic ends the job in its hook, so only the program's own exceptions unwind.
//!
//! No mutex is held across a wait or a callback.

#![allow(clippy::too_many_arguments, reason = "MPI decides the signatures")]

mod abi;
mod argument;
mod attribute;
mod checks;
mod collective;
mod communicator;
mod datatype;
mod environment;
mod error;
mod file;
mod group;
mod handle;
mod hints;
mod info;
mod lifecycle;
mod loading;
mod op;
mod point_to_point;
mod processes;
mod request;
mod session;
mod standard_abi;
mod state;
mod status;
mod tools;
mod window;

// Empty sections, which end the code and the constants at a huge page: see `build.rs`. Sections keep
// the order in which they are first named.
std::arch::global_asm!(
    ".pushsection .rodata.keel, \"aR\"",
    ".section .keel_constant_padding, \"aR\"",
    ".p2align 21",
    ".section .keel_padding, \"axR\"",
    ".p2align 21",
    ".popsection",
);
