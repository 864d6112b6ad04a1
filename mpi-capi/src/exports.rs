//! The exported symbols. Nearly all are generated from the table.

#![allow(non_snake_case, non_upper_case_globals, reason = "MPI decides the names")]

#[allow(unused, clippy::all, clippy::undocumented_unsafe_blocks, reason = "rule 1 covers it all")]
mod generated {
    use crate::argument::*;
    use crate::error::{Scope, missing, not_running, raise, unsupported};
    use crate::fortran;
    use crate::state::is_running;
    use crate::status::{RawStatus, Statuses};
    use std::cell::Cell;

    include!(concat!(env!("OUT_DIR"), "/c.rs"));
    include!(concat!(env!("OUT_DIR"), "/fortran.rs"));
}

/// No file can be opened, so every file's handle is the null one.
#[unsafe(no_mangle)]
extern "C" fn MPI_File_c2f(_file: *mut u8) -> i32 {
    crate::constants::MPI_FILE_NULL
}

#[unsafe(no_mangle)]
extern "C" fn MPI_File_f2c(_file: i32) -> *mut u8 {
    std::ptr::null_mut()
}
