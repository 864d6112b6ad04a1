//! Windows' handles.

use crate::attribute::Attributes;
use crate::constants::MPI_WIN_NULL;
use crate::error::Handling;
use crate::handle::{Object, Table};
use mpi_core::ErrorClass;
use mpi_runtime::Window;

pub static TABLE: Table<Win> = Table::new();

pub struct Win {
    pub core: Window,
    pub handling: Handling,
    pub attributes: Attributes,
    /// The predefined attributes, which C reads through pointers to these.
    pub size: isize,
    pub unit: i32,
    pub flavor: i32,
}

impl Object for Win {
    const NULL: i32 = MPI_WIN_NULL;
    const NULL_NAME: &str = "MPI_WIN_NULL";
    const NOUN: &str = "window";
    const CLASS: ErrorClass = ErrorClass::Win;
}
