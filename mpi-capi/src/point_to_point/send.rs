//! Sends. A small one of a predefined datatype goes from here to the fabric with no request.

use super::{Destination, buffered, communicator};
use crate::argument::Address;
use crate::error::{Result, Scope};
use crate::request;
use crate::state::enter;
use mpi_core::{Communicator, RequestId, SendMode};
use mpi_runtime::Call;
use std::cell::Cell;

/// The arguments of a send, with all but its data checked.
#[derive(Clone, Copy)]
struct Outgoing {
    buf: Address,
    count: i64,
    datatype: i32,
    to: Destination,
    comm: &'static Communicator,
}

impl Outgoing {
    #[inline(always)]
    fn new(
        buf: Address,
        count: i64,
        datatype: i32,
        dest: i32,
        tag: i32,
        comm: i32,
    ) -> Result<Self> {
        let comm = communicator(comm)?;
        Ok(Self { buf, count, datatype, to: Destination::new(comm, dest, tag)?, comm })
    }

    /// Returns whether it has gone.
    #[inline(always)]
    fn try_at_once(self, call: &mut Call) -> bool {
        let (Some(data), Some(rank)) = (self.buf.plain(self.count, self.datatype), self.to.rank)
        else {
            return false;
        };
        call.try_send(self.comm, rank, self.to.tag, data.bytes())
    }

    #[inline(never)]
    fn start(self, call: &mut Call, mode: SendMode) -> Result<RequestId> {
        Ok(self.to.send(call, self.comm, self.buf.buffer(self.count, self.datatype)?, mode))
    }

    #[inline(never)]
    fn complete(self, call: &mut Call, mode: SendMode) -> Result {
        let id = self.start(call, mode)?;
        request::wait(call, id).map(drop)
    }

    fn copy(self, call: &mut Call) -> Result {
        buffered::send(call, self.comm, self.to, &self.buf.buffer(self.count, self.datatype)?)
    }
}

#[inline(always)]
pub fn send(buf: Address, count: i64, datatype: i32, dest: i32, tag: i32, comm: i32) -> Result {
    let outgoing = Outgoing::new(buf, count, datatype, dest, tag, comm)?;
    let mut call = enter("MPI_Send");
    if outgoing.try_at_once(&mut call) {
        return Ok(());
    }
    outgoing.complete(&mut call, SendMode::Standard)
}

pub fn ssend(buf: Address, count: i64, datatype: i32, dest: i32, tag: i32, comm: i32) -> Result {
    let outgoing = Outgoing::new(buf, count, datatype, dest, tag, comm)?;
    outgoing.complete(&mut enter("MPI_Ssend"), SendMode::Synchronous)
}

/// A standard send does all that a ready one promises.
pub fn rsend(buf: Address, count: i64, datatype: i32, dest: i32, tag: i32, comm: i32) -> Result {
    let outgoing = Outgoing::new(buf, count, datatype, dest, tag, comm)?;
    outgoing.complete(&mut enter("MPI_Rsend"), SendMode::Standard)
}

pub fn bsend(buf: Address, count: i64, datatype: i32, dest: i32, tag: i32, comm: i32) -> Result {
    Outgoing::new(buf, count, datatype, dest, tag, comm)?.copy(&mut enter("MPI_Bsend"))
}

#[inline(always)]
pub fn isend(
    buf: Address,
    count: i64,
    datatype: i32,
    dest: i32,
    tag: i32,
    comm: i32,
    request: &Cell<i32>,
) -> Result {
    let outgoing = Outgoing::new(buf, count, datatype, dest, tag, comm)?;
    let mut call = enter("MPI_Isend");
    if outgoing.try_at_once(&mut call) {
        request.set(request::DONE);
        return Ok(());
    }
    let id = outgoing.start(&mut call, SendMode::Standard)?;
    request::plain(&mut call, id, Scope::Comm(comm)).map(|handle| request.set(handle))
}

pub fn issend(
    buf: Address,
    count: i64,
    datatype: i32,
    dest: i32,
    tag: i32,
    comm: i32,
    request: &Cell<i32>,
) -> Result {
    let outgoing = Outgoing::new(buf, count, datatype, dest, tag, comm)?;
    let mut call = enter("MPI_Issend");
    let id = outgoing.start(&mut call, SendMode::Synchronous)?;
    request::plain(&mut call, id, Scope::Comm(comm)).map(|handle| request.set(handle))
}

pub fn ibsend(
    buf: Address,
    count: i64,
    datatype: i32,
    dest: i32,
    tag: i32,
    comm: i32,
    request: &Cell<i32>,
) -> Result {
    let outgoing = Outgoing::new(buf, count, datatype, dest, tag, comm)?;
    outgoing.copy(&mut enter("MPI_Ibsend")).map(|()| request.set(request::DONE))
}
