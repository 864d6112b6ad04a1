//! Where in a program a call was made, in a form that any process can read.

use serde::{Deserialize, Serialize};

/// The calls that led to an MPI call, innermost first, without Keel's own.
pub type Stack = Vec<Frame>;

/// One call. Those that were inlined share an `offset`.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Frame {
    /// The file name of the executable or shared library, or a Python package's name.
    pub library: String,
    /// Of the return address in that file. A Python frame has none.
    pub offset: Option<u64>,
    /// Demangled, and without its parameters.
    pub function: Option<String>,
    /// The source file's path, and the line.
    pub source: Option<(String, u32)>,
    pub code: Code,
}

/// Whose code a frame runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Code {
    /// What the user wrote, as far as can be told.
    #[default]
    Program,
    Library,
    /// It only passes a call on, as mpi4py, an interpreter or a system header does.
    Wrapper,
}
