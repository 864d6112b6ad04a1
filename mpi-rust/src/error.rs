//! Why a call failed.

use mpi_core::ErrorClass;
use std::io::ErrorKind;

/// Why a call failed. A failure of the job itself, such as a deadlock or a dead host, is no error
/// of one call: Keel reports it and ends the job.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A destination, source or root is not in the communicator.
    #[error("there is no rank {rank} in a communicator of {size}")]
    NoSuchRank { rank: u32, size: u32 },
    /// A tag is above [`MAX_TAG`](crate::MAX_TAG).
    #[error("the tag {tag} is above the largest, {}", crate::MAX_TAG)]
    TagTooLarge { tag: u32 },
    /// The data did not fit the buffer. A receive keeps as much as did.
    #[error("{0}")]
    Truncated(String),
    /// Lengths or counts do not fit each other or the communicator.
    #[error("{0}")]
    Count(String),
    /// Any other argument is wrong.
    #[error("{0}")]
    Argument(String),
    /// A file cannot be opened, read or written.
    #[error("{message}")]
    File { kind: ErrorKind, message: String },
    /// The process could not join its job. The user has been told why.
    #[error("{0}")]
    Start(String),
    /// The program's own error, from [`Error::other`].
    #[error(transparent)]
    Other(Box<dyn std::error::Error + Send + Sync>),
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    /// Wraps an error of the program's own, so that a rank's function can return it.
    pub fn other(error: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        Self::Other(error.into())
    }

    pub(crate) fn from_engine(error: mpi_core::Error) -> Self {
        let on_file = |kind| Self::File { kind, message: error.message.clone() };
        match error.class {
            ErrorClass::NoSuchFile => on_file(ErrorKind::NotFound),
            ErrorClass::FileExists => on_file(ErrorKind::AlreadyExists),
            ErrorClass::Access | ErrorClass::ReadOnly => on_file(ErrorKind::PermissionDenied),
            ErrorClass::NoSpace => on_file(ErrorKind::StorageFull),
            ErrorClass::Quota => on_file(ErrorKind::QuotaExceeded),
            ErrorClass::Io | ErrorClass::BadFile | ErrorClass::FileInUse => {
                on_file(ErrorKind::Other)
            }
            ErrorClass::Truncate => Self::Truncated(error.message),
            ErrorClass::Count => Self::Count(error.message),
            _ => Self::Argument(error.message),
        }
    }
}
