//! Files' handles. `mpi-io` does the work.

pub mod access;
pub mod management;
pub mod representations;
pub mod views;

use crate::abi::*;
use crate::datatype::Retained;
use crate::error::{Handling, Result};
use crate::handle::{Object, Table};
use mpi_core::ErrorClass;
use mpi_runtime::Mutex;
use representations::Registered;
use std::sync::{Arc, LazyLock};

pub static TABLE: Table<File> = Table::new();

/// That of `MPI_FILE_NULL`, which new files inherit (MPI 4.1, section 14.7).
static DEFAULT_HANDLING: LazyLock<Handling> = LazyLock::new(Handling::returning);

pub struct File {
    core: mpi_io::File,
    handling: Handling,
    /// As the program gave them.
    name: Vec<u8>,
    amode: i32,
    view: Mutex<View>,
    split: Mutex<Option<access::Split>>,
}

/// What `MPI_File_get_view` gives back.
#[derive(Clone)]
struct View {
    etype: Retained,
    filetype: Retained,
    representation: Vec<u8>,
    registered: Option<Arc<Registered>>,
}

impl Object for File {
    type Handle = FileHandle;
    const NOUN: &str = "file";
    const CLASS: ErrorClass = ErrorClass::File;
}

/// `MPI_FILE_NULL` has a handler too.
pub fn handling(file: FileHandle) -> Result<&'static Handling> {
    if file == MPI_FILE_NULL { Ok(&DEFAULT_HANDLING) } else { Ok(&TABLE.get(file)?.handling) }
}
