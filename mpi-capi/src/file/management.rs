//! Opening, closing, sizing and describing files.

use super::{DEFAULT_HANDLING, File, TABLE, View};
use crate::abi::*;
use crate::argument::IntegerOut;
use crate::datatype::Retained;
use crate::error::Result;
use crate::hints::{HOST_MEMORY, MEMORY_KINDS};
use crate::state::process;
use crate::{communicator, group, info};
use mpi_io::{Mode, Posix};
use mpi_runtime::Mutex;
use std::cell::Cell;
use std::sync::Arc;

/// A mode that makes no sense neither reads nor writes, which every rank then hears of.
fn mode(amode: i32) -> Mode {
    let mut rest = amode;
    let mut take = |flag: i32| {
        rest &= !flag;
        amode & flag != 0
    };
    let (reads, writes) = match [MPI_MODE_RDONLY, MPI_MODE_WRONLY, MPI_MODE_RDWR].map(&mut take) {
        [true, false, false] => (true, false),
        [false, true, false] => (false, true),
        [false, false, true] => (true, true),
        _ => (false, false),
    };
    take(MPI_MODE_UNIQUE_OPEN);
    let mode = Mode {
        reads,
        writes,
        creates: take(MPI_MODE_CREATE),
        is_exclusive: take(MPI_MODE_EXCL),
        deletes_on_close: take(MPI_MODE_DELETE_ON_CLOSE),
        is_sequential: take(MPI_MODE_SEQUENTIAL),
        appends: take(MPI_MODE_APPEND),
    };
    if rest == 0 { mode } else { Mode::default() }
}

pub fn file_open(
    comm: CommHandle,
    name: &[u8],
    amode: i32,
    info: InfoHandle,
    file: FileOut,
) -> Result {
    file.set(MPI_FILE_NULL);
    let (comm, hints, bytes) =
        (communicator::get(comm)?, info::hints(info)?, Retained::new(MPI_BYTE)?);
    let (system, path) = Posix::resolve(name);
    let core = mpi_io::File::open(process(), comm, Arc::new(system), path, mode(amode), &hints)?;
    let view = View {
        etype: bytes.clone(),
        filetype: bytes,
        representation: "native".into(),
        registered: None,
    };
    let (handling, view, split) = (DEFAULT_HANDLING.clone(), Mutex::new(view), Mutex::default());
    file.set(TABLE.insert(File { core, handling, name: name.into(), amode, view, split })?);
    Ok(())
}

pub fn file_close(file: FileOut) -> Result {
    // SAFETY: rule 3.
    unsafe { TABLE.get(file.get())?.core.close(process()) }?;
    TABLE.remove(file.get())?;
    file.set(MPI_FILE_NULL);
    Ok(())
}

pub fn file_delete(name: &[u8], info: InfoHandle) -> Result {
    info::hints(info)?;
    let (system, path) = Posix::resolve(name);
    Ok(mpi_io::delete(process(), "MPI_File_delete", &system, path)?)
}

pub fn file_set_size(file: FileHandle, size: i64) -> Result {
    Ok(TABLE.get(file)?.core.set_size(process(), size)?)
}

pub fn file_preallocate(file: FileHandle, size: i64) -> Result {
    Ok(TABLE.get(file)?.core.preallocate(process(), size)?)
}

pub fn file_get_size(file: FileHandle, size: IntegerOut) -> Result {
    size.set(TABLE.get(file)?.core.size(process(), "MPI_File_get_size")?)
}

pub fn file_get_group(file: FileHandle, group: &Cell<GroupHandle>) -> Result {
    group::give(TABLE.get(file)?.core.communicator().group().clone(), group)
}

pub fn file_get_amode(file: FileHandle, amode: &Cell<i32>) -> Result {
    amode.set(TABLE.get(file)?.amode);
    Ok(())
}

pub fn file_set_info(file: FileHandle, info: InfoHandle) -> Result {
    Ok(TABLE.get(file)?.core.set_hints(process(), &info::hints(info)?)?)
}

pub fn file_get_info(file: FileHandle, info: &Cell<InfoHandle>) -> Result {
    let file = TABLE.get(file)?;
    let mut pairs = file.core.hints();
    info::put(&mut pairs, MEMORY_KINDS.as_bytes(), HOST_MEMORY.as_bytes());
    if file.name.len() < program::MPI_MAX_INFO_VAL.get() as usize {
        info::put(&mut pairs, b"filename", &file.name);
    }
    info::create(pairs).map(|made| info.set(made))
}

pub fn file_set_atomicity(file: FileHandle, is_atomic: bool) -> Result {
    Ok(TABLE.get(file)?.core.set_atomic(process(), is_atomic)?)
}

pub fn file_get_atomicity(file: FileHandle, flag: &Cell<i32>) -> Result {
    flag.set(TABLE.get(file)?.core.is_atomic().into());
    Ok(())
}

pub fn file_sync(file: FileHandle) -> Result {
    Ok(TABLE.get(file)?.core.sync(process())?)
}
