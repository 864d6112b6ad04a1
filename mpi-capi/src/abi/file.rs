//! `MPI_File` is a pointer in C and an integer in Fortran. The pointer holds the integer's bits.

use super::FileHandle;
use std::cell::Cell;

/// A file's handle as C has it.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct FilePointer(usize);

impl From<FilePointer> for FileHandle {
    fn from(pointer: FilePointer) -> Self {
        Self(u32::try_from(pointer.0).map_or(-1, u32::cast_signed))
    }
}

impl From<FileHandle> for FilePointer {
    fn from(handle: FileHandle) -> Self {
        Self(handle.0.cast_unsigned() as usize)
    }
}

/// The program's variable for a file's handle.
#[derive(Clone, Copy)]
pub struct FileOut<'a>(pub &'a Cell<FilePointer>);

impl FileOut<'_> {
    pub fn get(self) -> FileHandle {
        self.0.get().into()
    }

    pub fn set(self, handle: FileHandle) {
        self.0.set(handle.into())
    }
}

macro_rules! conversions {
    ($($to_integer:ident $to_pointer:ident)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $to_integer(file: FilePointer) -> i32 {
            FileHandle::from(file).0
        }

        #[unsafe(no_mangle)]
        extern "C" fn $to_pointer(file: FileHandle) -> FilePointer {
            file.into()
        }
    )*};
}

conversions! {
    MPI_File_c2f MPI_File_f2c PMPI_File_c2f PMPI_File_f2c
    MPI_File_toint MPI_File_fromint PMPI_File_toint PMPI_File_fromint
}
