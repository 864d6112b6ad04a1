//! The entry points, generated from the table. Rule 1 covers their `unsafe` blocks.

#![allow(non_snake_case, unused, clippy::all, clippy::undocumented_unsafe_blocks)]

use crate::argument::*;
use crate::error::{Scope, missing, not_running, raise, unsupported};
use crate::fortran;
use crate::state::is_running;
use crate::status::{RawStatus, Statuses};
use std::cell::Cell;

include!(concat!(env!("OUT_DIR"), "/c.rs"));
include!(concat!(env!("OUT_DIR"), "/fortran.rs"));
