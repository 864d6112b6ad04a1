//! The entry points, generated from the table. Rule 1 covers their `unsafe` blocks.

#![allow(
    non_snake_case,
    non_upper_case_globals,
    unused,
    clippy::all,
    clippy::undocumented_unsafe_blocks
)]

use super::fortran::aliases;
use super::fortran::sections::{self, Argument, Signature, Use};
use super::*;
use crate::argument::*;
use crate::error::{Scope, missing, not_running, raise};
use crate::request::Completion;
use crate::state::admits;
use crate::status::Statuses;
use crate::{communicator::Comm, datatype::Type, session::Session, window::Win};
use mpi_core::{Access, SendMode::*};
use mpi_layer::Symbol;
use mpi_runtime::WindowMemory;
use std::cell::Cell;
use std::hint::black_box;
use std::ptr::null_mut;

include!(concat!(env!("OUT_DIR"), "/c.rs"));
include!(concat!(env!("OUT_DIR"), "/fortran.rs"));
include!(concat!(env!("OUT_DIR"), "/entry_table.rs"));
