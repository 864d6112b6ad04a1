//! The error handler that a program starts with.

use super::value::Parsed;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InitialErrhandler {
    AreFatal,
    Abort,
    Return,
}

impl InitialErrhandler {
    /// As a value of the info key `mpi_initial_errhandler`.
    pub fn name(self) -> &'static str {
        match self {
            Self::AreFatal => "mpi_errors_are_fatal",
            Self::Abort => "mpi_errors_abort",
            Self::Return => "mpi_errors_return",
        }
    }

    pub(super) fn parse(text: &str) -> Parsed<Self> {
        let mut all = [Self::AreFatal, Self::Abort, Self::Return].into_iter();
        all.find(|handler| text.eq_ignore_ascii_case(handler.name()))
            .ok_or_else(|| "mpi_errors_are_fatal, mpi_errors_abort or mpi_errors_return".to_owned())
    }
}
