//! MPI-IO (MPI 4.1, chapter 14): views and two-phase I/O, over the engine and [`FileSystem`].
//!
//! It uses `mpi-core` and `mpi-runtime`, and knows no ABI. Read `access.rs` first, and then
//! `two_phase.rs`. Two rules hold throughout:
//!
//! 1. No byte is written that the call was not given: nothing is read, changed and written back.
//! 2. The file system is called only without the engine, and within `Disk::attend`, so a rank that
//!    is stuck there still answers, and is named.

/// Returns an error of this class, with a formatted message.
macro_rules! bail {
    ($class:ident, $($message:tt)+) => {
        return Err(mpi_core::Error::new(mpi_core::ErrorClass::$class, format!($($message)+)))
    };
}

mod access;
mod coverage;
mod disk;
mod file;
mod hints;
mod independent;
mod mode;
mod pointers;
mod posix;
mod representation;
mod script;
mod system;
mod two_phase;
mod view;

pub use access::{Access, Position, Way};
pub use file::{File, delete};
pub use mode::Mode;
pub use pointers::Whence;
pub use posix::Posix;
pub use representation::{Conversion, Representation, SizeInFile};
pub use system::{Caching, Descriptor, FileSystem, Lock};
pub use view::{Displacement, ViewSpecification};
