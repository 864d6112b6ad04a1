//! Errors that an MPI call returns to its caller.

use crate::report::Check;
use serde::{Deserialize, Serialize};

/// The standard's error classes (MPI 4.1, section 9.4), as far as Keel raises them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum ErrorClass {
    Buffer,
    Count,
    Type,
    Tag,
    Comm,
    Rank,
    Root,
    Group,
    Op,
    Topology,
    Dims,
    Arg,
    Unknown,
    Truncate,
    Other,
    Internal,
    InStatus,
    Pending,
    Request,
    Info,
    InfoKey,
    InfoValue,
    InfoNoKey,
    NoMem,
    NotSame,
    UnsupportedDatarep,
    UnsupportedOperation,
    Win,
    Base,
    LockType,
    Keyval,
    RmaConflict,
    RmaSync,
    Size,
    Disp,
    Assert,
    RmaRange,
    RmaAttach,
    RmaShared,
    RmaFlavor,
    ValueTooLarge,
    Session,
    Errhandler,
    Abi,
    Name,
    Port,
    Service,
    Spawn,
    Access,
    Amode,
    BadFile,
    Conversion,
    DupDatarep,
    FileExists,
    FileInUse,
    File,
    Io,
    NoSpace,
    NoSuchFile,
    Quota,
    ReadOnly,
}

/// Why a call failed: the class for programs, and the cause for people.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub class: ErrorClass,
    pub message: String,
    /// Production would not have failed, and a rule can silence this check.
    pub check: Option<Check>,
}

impl Error {
    #[cold]
    pub fn new(class: ErrorClass, message: impl Into<String>) -> Self {
        Self { class, message: message.into(), check: None }
    }

    #[cold]
    #[inline(never)]
    pub(crate) fn formatted(class: ErrorClass, message: std::fmt::Arguments) -> Self {
        Self::new(class, message.to_string())
    }

    pub(crate) fn found_by(self, check: Check) -> Self {
        Self { check: Some(check), ..self }
    }
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Returns an error of this class, with a formatted message.
macro_rules! bail {
    ($class:ident, $($message:tt)+) => {{
        use $crate::error::{Error, ErrorClass};
        return Err(Error::formatted(ErrorClass::$class, format_args!($($message)+)));
    }};
}
pub(crate) use bail;
