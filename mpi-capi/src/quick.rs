//! The short ways of the calls that programs time. Each takes only arguments that are plainly
//! right, and otherwise leaves the call, and the words for any error, to its usual way.

use crate::argument::Address;
use crate::constants::{MPI_ANY_SOURCE, MPI_ANY_TAG};
use crate::error::{Result, Scope};
use crate::state::process;
use crate::{communicator, op, request};
use mpi_core::{Begun, Communicator, Dense, Pattern, Received};

/// How a collective fared, if it was tried.
pub type Tried = Option<std::result::Result<(), Begun>>;

#[inline(always)]
pub fn send(buf: Address, count: i64, datatype: i32, dest: i32, tag: i32, comm: i32) -> Option<()> {
    send_dense(communicator::find(comm)?, buf.dense(count, datatype)?, dest, tag)
}

#[inline(always)]
pub fn send_derived(
    buf: Address,
    count: i64,
    datatype: i32,
    dest: i32,
    tag: i32,
    comm: i32,
) -> Option<()> {
    let data = buf.gapless(count, datatype)?;
    send_dense(communicator::find(comm)?, data, dest, tag)
}

#[inline(always)]
fn send_dense(comm: &Communicator, data: Dense, dest: i32, tag: i32) -> Option<()> {
    if dest.cast_unsigned() >= comm.remote_size() || tag < 0 {
        return None;
    }
    process().quickly(
        #[inline(always)]
        |engine| engine.send_at_once(comm, dest.cast_unsigned(), tag, data).then_some(()),
    )
}

#[inline(always)]
fn pattern(comm: &Communicator, source: i32, tag: i32) -> Option<Pattern> {
    let is_any = source == MPI_ANY_SOURCE;
    let is_right = (is_any || source.cast_unsigned() < comm.remote_size()) && tag >= MPI_ANY_TAG;
    let (source, tag) =
        ((!is_any).then_some(source.cast_unsigned()), (tag != MPI_ANY_TAG).then_some(tag));
    is_right.then_some(Pattern::new(comm.context(), source, tag))
}

#[inline(always)]
pub fn recv(
    buf: Address,
    count: i64,
    datatype: i32,
    source: i32,
    tag: i32,
    comm: i32,
) -> Option<Received> {
    let pattern = pattern(communicator::find(comm)?, source, tag)?;
    recv_dense(pattern, buf.dense(count, datatype)?)
}

#[inline(always)]
pub fn recv_derived(
    buf: Address,
    count: i64,
    datatype: i32,
    source: i32,
    tag: i32,
    comm: i32,
) -> Option<Received> {
    let data = buf.gapless(count, datatype)?;
    recv_dense(pattern(communicator::find(comm)?, source, tag)?, data)
}

#[inline(always)]
fn recv_dense(pattern: Pattern, data: Dense) -> Option<Received> {
    process().quickly_spinning(
        #[inline(always)]
        |engine, spin| engine.receive_at_once(pattern, data, spin),
    )
}

/// Returns the request's handle.
#[inline(always)]
pub fn irecv(
    buf: Address,
    count: i64,
    datatype: i32,
    source: i32,
    tag: i32,
    comm: i32,
) -> Option<Result<i32>> {
    let pattern = pattern(communicator::find(comm)?, source, tag)?;
    let data = buf.dense(count, datatype)?;
    process().quickly(
        #[inline(always)]
        |engine| {
            let id = engine.receive_dense(pattern, data)?;
            Some(request::plain(engine, id, Scope::Comm(comm)))
        },
    )
}

#[inline(always)]
pub fn barrier(comm: i32) -> Tried {
    let comm = communicator::find(comm)?;
    process().quickly_spinning(
        #[inline(always)]
        |engine, spin| Some(engine.barrier_at_once(comm, spin)),
    )
}

#[inline(always)]
pub fn bcast(buffer: Address, count: i64, datatype: i32, root: i32, comm: i32) -> Tried {
    let (comm, data) = (communicator::find(comm)?, buffer.dense(count, datatype)?);
    process().quickly_spinning(
        #[inline(always)]
        |engine, spin| Some(engine.bcast_at_once(comm, data, root.cast_unsigned(), spin)),
    )
}

#[inline(always)]
pub fn allreduce(
    [sendbuf, recvbuf]: [Address; 2],
    count: i64,
    datatype: i32,
    op: i32,
    comm: i32,
) -> Tried {
    let (comm, operation) = (communicator::find(comm)?, op::find_predefined(op)?);
    let output = recvbuf.dense(count, datatype).filter(|_| sendbuf != recvbuf)?;
    let input = if sendbuf.is_in_place() { output } else { sendbuf.dense(count, datatype)? };
    process().quickly_spinning(
        #[inline(always)]
        |engine, spin| Some(engine.allreduce_at_once(comm, [input, output], operation, spin)),
    )
}

#[inline(always)]
pub fn alltoall(buffers: [(Address, i64, i32); 2], comm: i32) -> Tried {
    let comm = communicator::find(comm)?;
    let [send, receive] = buffers.map(|(address, count, datatype)| {
        address.dense(count.checked_mul(comm.size().into())?, datatype)
    });
    let data = [send.filter(|_| buffers[0].0 != buffers[1].0)?, receive?];
    process().quickly_spinning(
        #[inline(always)]
        |engine, spin| Some(engine.alltoall_at_once(comm, data, spin)),
    )
}
