//! Views and file pointers.

use super::{TABLE, View, representations};
use crate::abi::*;
use crate::argument::{IntegerOut, TextOut};
use crate::datatype::{self, Retained};
use crate::error::{Result, fail};
use crate::info;
use crate::state::process;
use mpi_core::{Error, ErrorClass};
use mpi_io::{Displacement, ViewSpecification, Whence};
use std::cell::Cell;

pub fn file_set_view(
    file: FileHandle,
    displacement: i64,
    etype: TypeHandle,
    filetype: TypeHandle,
    name: &[u8],
    info: InfoHandle,
) -> Result {
    let file = TABLE.get(file)?;
    let check = || -> Result<_> {
        let (representation, registered) = representations::find(name)?;
        let given = ViewSpecification {
            displacement: match displacement == i64::from(MPI_DISPLACEMENT_CURRENT) {
                true => Displacement::Current,
                false => Displacement::Bytes(displacement),
            },
            etype: datatype::committed(etype)?,
            filetype: datatype::committed(filetype)?,
            representation,
        };
        let (etype, filetype) = (Retained::new(etype)?, Retained::new(filetype)?);
        Ok((
            given,
            info::hints(info)?,
            View { etype, filetype, representation: name.into(), registered },
        ))
    };
    let (given, hints, view) = check().inspect_err(|_| {
        // The other ranks are not to wait for this one.
        let refusal = Error::new(ErrorClass::Arg, "an argument of the call is wrong");
        let _ = file.core.set_view(process(), Err(refusal), &[]);
    })?;
    file.core.set_view(process(), Ok(given), &hints)?;
    *file.view.held() = view;
    Ok(())
}

pub fn file_get_view(
    file: FileHandle,
    displacement: IntegerOut,
    etype: &Cell<TypeHandle>,
    filetype: &Cell<TypeHandle>,
    name: TextOut,
) -> Result {
    let file = TABLE.get(file)?;
    let view = file.view.held().clone();
    name.set(view.representation, program::MPI_MAX_DATAREP_STRING.get())?;
    etype.set(view.etype.give()?);
    filetype.set(view.filetype.give()?);
    displacement.set(file.core.displacement())
}

pub fn file_get_type_extent(file: FileHandle, datatype: TypeHandle, extent: IntegerOut) -> Result {
    extent.set(TABLE.get(file)?.core.extent_in_file(&datatype::get(datatype)?)?)
}

fn whence(whence: i32) -> Result<Whence> {
    match whence {
        MPI_SEEK_SET => Ok(Whence::Start),
        MPI_SEEK_CUR => Ok(Whence::Current),
        MPI_SEEK_END => Ok(Whence::End),
        _ => fail!(Arg, "whence is {whence}, and not MPI_SEEK_SET, MPI_SEEK_CUR or MPI_SEEK_END"),
    }
}

pub fn file_seek(file: FileHandle, offset: i64, from: i32) -> Result {
    Ok(TABLE.get(file)?.core.seek(process(), offset, whence(from)?)?)
}

pub fn file_seek_shared(file: FileHandle, offset: i64, from: i32) -> Result {
    Ok(TABLE.get(file)?.core.seek_shared(process(), offset, whence(from)?)?)
}

pub fn file_get_position(file: FileHandle, offset: IntegerOut) -> Result {
    offset.set(TABLE.get(file)?.core.position()?)
}

pub fn file_get_position_shared(file: FileHandle, offset: IntegerOut) -> Result {
    offset.set(TABLE.get(file)?.core.shared_position(process())?)
}

pub fn file_get_byte_offset(file: FileHandle, offset: i64, bytes: IntegerOut) -> Result {
    bytes.set(TABLE.get(file)?.core.byte_offset(offset)?)
}
