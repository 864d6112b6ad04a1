//! Reads and writes: blocking, non-blocking and split.

use super::{File, TABLE};
use crate::abi::*;
use crate::argument::{Address, Data};
use crate::error::{Result, Scope, fail};
use crate::state::{enter, process};
use crate::status::Statuses;
use crate::{checks, request};
use mpi_core::{RequestId, Status, Wait};
use mpi_io::{Access, Position, Way};
use std::cell::Cell;

/// What a function's name says: its way, where it starts, and whether it is collective.
#[derive(Clone, Copy)]
pub struct How(Way, Position, bool);

pub const READ: How = How(Way::Read, Position::Individual, false);
pub const READ_ALL: How = How(Way::Read, Position::Individual, true);
pub const READ_SHARED: How = How(Way::Read, Position::Shared, false);
pub const READ_ORDERED: How = How(Way::Read, Position::Shared, true);
pub const WRITE: How = How(Way::Write, Position::Individual, false);
pub const WRITE_ALL: How = How(Way::Write, Position::Individual, true);
pub const WRITE_SHARED: How = How(Way::Write, Position::Shared, false);
pub const WRITE_ORDERED: How = How(Way::Write, Position::Shared, true);

/// A split collective access that has begun.
pub(super) struct Split {
    call: &'static str,
    request: RequestId,
}

impl How {
    fn at(self, offset: i64) -> Self {
        Self(self.0, Position::Explicit(offset), self.2)
    }

    fn check(self, call: &'static str, file: &File, data: Data) -> Result<Access> {
        let (Self(way, position, is_collective), buffer) = (self, data.buffer()?);
        checks::buffer(&buffer);
        let registered = file.view.held().registered.clone().filter(|_| !buffer.is_empty());
        let conversion = registered.map_or(Ok(None), |it| it.conversion(way, data))?;
        Ok(Access { call, way, position, is_collective, data: buffer, conversion })
    }
}

pub fn blocking(
    call: &'static str,
    how: How,
    file: FileHandle,
    data: Data,
    status: Statuses,
) -> Result {
    status.set(&Status::default());
    let file = TABLE.get(file)?;
    let len = file.core.access(process(), how.check(call, file, data)?)?;
    status.set(&Status { len, ..Status::default() });
    Ok(())
}

pub fn blocking_at(
    call: &'static str,
    how: How,
    file: FileHandle,
    offset: i64,
    data: Data,
    status: Statuses,
) -> Result {
    blocking(call, how.at(offset), file, data, status)
}

pub fn start(
    call: &'static str,
    how: How,
    handle: FileHandle,
    data: Data,
    request: &Cell<RequestHandle>,
) -> Result {
    let file = TABLE.get(handle)?;
    let (mut call, id) = file.core.start(process(), how.check(call, file, data)?)?;
    request.set(request::register(&mut call, id, Scope::File(handle))?);
    Ok(())
}

pub fn start_at(
    call: &'static str,
    how: How,
    file: FileHandle,
    offset: i64,
    data: Data,
    request: &Cell<RequestHandle>,
) -> Result {
    start(call, how.at(offset), file, data, request)
}

/// As in MPICH it does all the work, so nothing is lost if the program never ends it.
pub fn begin(call: &'static str, how: How, file: FileHandle, data: Data) -> Result {
    let file = TABLE.get(file)?;
    if let Some(Split { call, .. }) = *file.split.held() {
        return fail!(Io, "the file's {call} has not been ended");
    }
    let (mut engine, request) = file.core.start(process(), how.check(call, file, data)?)?;
    engine.wait(Wait::All(&[request]));
    drop(engine);
    *file.split.held() = Some(Split { call, request });
    Ok(())
}

pub fn begin_at(call: &'static str, how: How, file: FileHandle, offset: i64, data: Data) -> Result {
    begin(call, how.at(offset), file, data)
}

/// As in MPICH, any of the ending calls ends any access.
pub fn end(call: &'static str, file: FileHandle, _: Address, status: Statuses) -> Result {
    let Some(Split { request, .. }) = TABLE.get(file)?.split.held().take() else {
        return fail!(Io, "no split collective access to the file has been begun");
    };
    status.deliver(enter(call).wait_for(request))
}
