//! A send and a receive in one call.

use super::buffered::Copied;
use super::{Destination, Source};
use crate::abi::*;
use crate::argument::Address;
use crate::error::{Result, Scope};
use crate::request;
use crate::state::enter;
use crate::status::Statuses;
use crate::{checks, communicator};
use mpi_core::{Buffer, Communicator, RequestId, SendMode, Wait};
use mpi_runtime::Call;
use std::cell::Cell;

#[derive(Clone, Copy)]
struct Exchange {
    comm: &'static Communicator,
    to: Destination,
    from: Source,
}

impl Exchange {
    #[inline]
    fn new(comm: CommHandle, dest: i32, sendtag: i32, source: i32, recvtag: i32) -> Result<Self> {
        let comm = communicator::get(comm)?;
        let (to, from) =
            (Destination::new(comm, dest, sendtag)?, Source::new(comm, source, recvtag)?);
        Ok(Self { comm, to, from })
    }

    #[inline]
    fn check(&self, data: &Buffer, room: &Buffer) {
        if checks::are_on() {
            self.to.uses(data).into_iter().chain(self.from.uses(room)).for_each(checks::buffer);
        }
    }

    /// The send goes first: nothing arrives before the receive is posted too, and it leaves sooner.
    #[inline]
    fn start(&self, call: &mut Call, data: Buffer, buffer: Buffer) -> [RequestId; 2] {
        let send = self.to.send(call, self.comm, &data, SendMode::Standard);
        [send, self.from.receive(call, self.comm, &buffer)]
    }

    fn complete(
        &self,
        name: &'static str,
        data: Buffer,
        buffer: Buffer,
        status: Statuses,
    ) -> Result {
        let mut call = enter(name);
        let parts = self.start(&mut call, data, buffer);
        call.wait(Wait::All(&parts));
        let [sent, received] = parts.map(|id| call.p2p.take(id).unwrap_or_default());
        status.deliver(received)?;
        sent.error.map_or(Ok(()), |error| Err(error.into()))
    }
}

pub fn sendrecv(
    name: &'static str,
    sendbuf: Address,
    sendcount: i64,
    sendtype: TypeHandle,
    dest: i32,
    sendtag: i32,
    recvbuf: Address,
    recvcount: i64,
    recvtype: TypeHandle,
    source: i32,
    recvtag: i32,
    comm: CommHandle,
    status: Statuses,
) -> Result {
    let exchange = Exchange::new(comm, dest, sendtag, source, recvtag)?;
    let (data, buffer) =
        (sendbuf.buffer(sendcount, sendtype)?, recvbuf.buffer(recvcount, recvtype)?);
    exchange.check(&data, &buffer);
    exchange.complete(name, data, buffer, status)
}

pub fn sendrecv_replace(
    name: &'static str,
    buf: Address,
    count: i64,
    datatype: TypeHandle,
    dest: i32,
    sendtag: i32,
    source: i32,
    recvtag: i32,
    comm: CommHandle,
    status: Statuses,
) -> Result {
    let exchange = Exchange::new(comm, dest, sendtag, source, recvtag)?;
    let buffer = buf.buffer(count, datatype)?;
    exchange.check(&buffer, &buffer);
    let copy = Copied::of(&buffer)?;
    // SAFETY: the send is complete before the copy is dropped.
    exchange.complete(name, unsafe { copy.buffer() }, buffer, status)
}

pub fn isendrecv(
    sendbuf: Address,
    sendcount: i64,
    sendtype: TypeHandle,
    dest: i32,
    sendtag: i32,
    recvbuf: Address,
    recvcount: i64,
    recvtype: TypeHandle,
    source: i32,
    recvtag: i32,
    comm: CommHandle,
    request: &Cell<RequestHandle>,
) -> Result {
    let exchange = Exchange::new(comm, dest, sendtag, source, recvtag)?;
    let (data, buffer) =
        (sendbuf.buffer(sendcount, sendtype)?, recvbuf.buffer(recvcount, recvtype)?);
    exchange.check(&data, &buffer);
    let [send, receive] = exchange.start(&mut enter("MPI_Isendrecv"), data, buffer);
    request::exchange(Scope::Comm(comm), send, receive).map(|handle| request.set(handle))
}

/// The send is of a copy and goes on by itself, so the request is the receive's.
pub fn isendrecv_replace(
    buf: Address,
    count: i64,
    datatype: TypeHandle,
    dest: i32,
    sendtag: i32,
    source: i32,
    recvtag: i32,
    comm: CommHandle,
    request: &Cell<RequestHandle>,
) -> Result {
    let scope = Scope::Comm(comm);
    let exchange @ Exchange { comm, to, from } =
        Exchange::new(comm, dest, sendtag, source, recvtag)?;
    let buffer = buf.buffer(count, datatype)?;
    exchange.check(&buffer, &buffer);
    let copy = Copied::of(&buffer)?;
    let mut call = enter("MPI_Isendrecv_replace");
    copy.send(&mut call, comm, to, None);
    let id = from.receive(&mut call, comm, &buffer);
    request::register(&mut call, id, scope).map(|handle| request.set(handle))
}
