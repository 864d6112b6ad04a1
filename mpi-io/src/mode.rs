//! How a file is opened (MPI 4.1, section 14.2.1).

use mpi_core::Result;

/// The flags of `MPI_File_open`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Mode {
    pub reads: bool,
    pub writes: bool,
    pub creates: bool,
    /// Creating fails if the file exists.
    pub is_exclusive: bool,
    pub deletes_on_close: bool,
    /// Only the shared file pointer may be used.
    pub is_sequential: bool,
    /// The file pointers start at the end.
    pub appends: bool,
}

impl Mode {
    pub(crate) fn check(self) -> Result<()> {
        if !self.reads && !self.writes {
            bail!(
                Amode,
                "the mode must have just one of MPI_MODE_RDONLY, _WRONLY and _RDWR, and no unknown flag"
            );
        } else if !self.writes && (self.creates || self.is_exclusive) {
            bail!(Amode, "MPI_MODE_RDONLY does not go with MPI_MODE_CREATE or MPI_MODE_EXCL");
        } else if self.reads && self.writes && self.is_sequential {
            bail!(Amode, "MPI_MODE_RDWR does not go with MPI_MODE_SEQUENTIAL");
        }
        Ok(())
    }

    /// For ranks to compare.
    pub(crate) fn word(self) -> usize {
        let Self { reads, writes, creates, is_exclusive, deletes_on_close, is_sequential, appends } =
            self;
        let flags =
            [reads, writes, creates, is_exclusive, deletes_on_close, is_sequential, appends];
        flags.into_iter().fold(0, |word, flag| word << 1 | usize::from(flag))
    }
}
