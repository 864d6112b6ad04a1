//! How an operation ended.

use crate::{Error, Result};

/// What was received, or found by a probe. For other operations only `cancelled` means anything.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    pub source: u32,
    pub tag: u32,
    /// The length of the message. Padding does not travel, and is not counted.
    pub bytes: usize,
    pub cancelled: bool,
}

impl Status {
    /// The whole elements of type `T` in the message.
    pub fn count<T: crate::Element>(&self) -> usize {
        self.bytes.checked_div(T::SHAPE.size).unwrap_or(0)
    }

    #[inline]
    pub(crate) fn from_engine(status: mpi_core::Status) -> Result<Self> {
        let mpi_core::Status { source, tag, len, cancelled, error } = status;
        match error {
            None => Ok(Self { source, tag: tag.cast_unsigned(), bytes: len, cancelled }),
            Some(error) => Err(Error::from_engine(*error)),
        }
    }
}
