//! Sends.

use super::{Destination, buffered};
use crate::abi::*;
use crate::argument::Address;
use crate::error::{Result, Scope};
use crate::state::enter_with;
use crate::{communicator, request};
use mpi_core::{Buffer, Communicator, SendMode};
use std::cell::Cell;

/// The address, count, datatype, destination, tag and communicator.
type Arguments = (Address, i64, TypeHandle, i32, i32, CommHandle);

#[inline(always)]
fn checked(
    (buf, count, datatype, dest, tag, comm): Arguments,
    send: impl FnOnce(&Communicator, Destination, &Buffer) -> Result,
) -> Result {
    let comm = communicator::get(comm)?;
    let to = Destination::new(comm, dest, tag)?;
    buf.with_buffer(
        count,
        datatype,
        #[inline(always)]
        move |data| send(comm, to, data),
    )
}

/// A standard send does all that a ready one promises, so it serves `MPI_Rsend` too.
#[inline(always)]
pub fn send(
    name: &'static str,
    mode: SendMode,
    buf: Address,
    count: i64,
    datatype: TypeHandle,
    dest: i32,
    tag: i32,
    comm: CommHandle,
) -> Result {
    checked(
        (buf, count, datatype, dest, tag, comm),
        #[inline(always)]
        move |comm, to, data| {
            let Some(rank) = to.rank() else { return Ok(()) };
            Ok(enter_with(name, Some(data)).blocking_send(comm, rank, to.tag, data, mode)?)
        },
    )
}

#[inline(always)]
pub fn isend(
    name: &'static str,
    mode: SendMode,
    buf: Address,
    count: i64,
    datatype: TypeHandle,
    dest: i32,
    tag: i32,
    comm: CommHandle,
    request: &Cell<RequestHandle>,
) -> Result {
    let scope = Scope::Comm(comm);
    checked(
        (buf, count, datatype, dest, tag, comm),
        #[inline(always)]
        move |comm, to, data| {
            let mut call = enter_with(name, to.uses(data));
            let id = to.send(&mut call, comm, data, mode);
            request::register(&mut call, id, scope).map(|handle| request.set(handle))
        },
    )
}

pub fn bsend(
    name: &'static str,
    buf: Address,
    count: i64,
    datatype: TypeHandle,
    dest: i32,
    tag: i32,
    comm: CommHandle,
) -> Result {
    let session = communicator::TABLE.get(comm)?.session;
    checked((buf, count, datatype, dest, tag, comm), |comm, to, data| {
        buffered::send(&mut enter_with(name, to.uses(data)), (comm, session), to, data)
    })
}

pub fn ibsend(
    buf: Address,
    count: i64,
    datatype: TypeHandle,
    dest: i32,
    tag: i32,
    comm: CommHandle,
    request: &Cell<RequestHandle>,
) -> Result {
    let session = communicator::TABLE.get(comm)?.session;
    checked((buf, count, datatype, dest, tag, comm), |members, to, data| {
        let mut call = enter_with("MPI_Ibsend", to.uses(data));
        buffered::send(&mut call, (members, session), to, data)?;
        let id = call.p2p.start_complete();
        request::register(&mut call, id, Scope::Comm(comm)).map(|handle| request.set(handle))
    })
}
