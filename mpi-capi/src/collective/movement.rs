//! The collectives that only move data.

use super::blocks::TypedBlocks;
use super::{Comm, Form, Role, blocks, find, owned, require_apart, require_distinct};
use super::{start_of, start_of_block, unless_in_place, when};
use crate::abi::*;
use crate::argument::{Address, Blocks, Checked, Data};
use crate::error::Result;
use mpi_core::{Buffer, Collective, Communicator, quotient};

fn peers(comm: &Communicator) -> usize {
    comm.remote_size() as usize
}

/// Where this rank's own starts, among equal blocks. An inter-communicator's are all for others.
#[inline(always)]
fn own_block(comm: &Communicator, all: Checked) -> Option<usize> {
    let (start, len) = all.span().filter(|_| !comm.is_inter())?;
    Some(start + comm.rank() as usize * quotient(len, peers(comm)))
}

#[inline(always)]
fn own_of(comm: &Communicator, blocks: &[Buffer]) -> Option<usize> {
    start_of_block(blocks.get(comm.rank() as usize).filter(|_| !comm.is_inter())?)
}

#[inline(never)]
pub fn barrier(form: Form, comm: CommHandle) -> Result {
    form.run(find(comm)?, Collective::Barrier)
}

#[inline(never)]
pub fn bcast(
    form: Form,
    buffer: Address,
    count: i64,
    datatype: TypeHandle,
    root: i32,
    comm: CommHandle,
) -> Result {
    let on @ (_, comm) = find(comm)?;
    let Role { root, is_root, has_share } = Role::of(comm, root)?;
    let buffer = when(is_root || has_share, || buffer.checked(count, datatype))?;
    form.run(on, Collective::Bcast { buffer: buffer.into(), root })
}

pub fn gather(form: Form, send: Data, recv: Data, root: i32, comm: CommHandle) -> Result {
    let on @ (_, comm) = find(comm)?;
    let Role { root, is_root, has_share } = Role::of(comm, root)?;
    let send = when(has_share, || unless_in_place(send.0, || send.checked()))?;
    let receive = when(is_root, || blocks::together(recv, peers(comm)))?;
    require_distinct(send, own_block(comm, receive))?;
    form.run(on, Collective::Gather { send: owned(send), receive: receive.into(), root })
}

pub fn gatherv(form: Form, send: Data, recv: Blocks, root: i32, comm: CommHandle) -> Result {
    let on @ (_, comm) = find(comm)?;
    let Role { root, is_root, has_share } = Role::of(comm, root)?;
    let send = when(has_share, || unless_in_place(send.0, || send.checked()))?;
    let receive = when(is_root, || blocks::varying(recv, peers(comm)))?;
    require_distinct(send, own_of(comm, &receive))?;
    form.run(on, Collective::Gatherv { send: owned(send), receive, root })
}

pub fn scatter(form: Form, send: Data, recv: Data, root: i32, comm: CommHandle) -> Result {
    let on @ (_, comm) = find(comm)?;
    let Role { root, is_root, has_share } = Role::of(comm, root)?;
    let send = when(is_root, || blocks::together(send, peers(comm)))?;
    let receive = when(has_share, || unless_in_place(recv.0, || recv.checked()))?;
    require_distinct(receive, own_block(comm, send))?;
    form.run(on, Collective::Scatter { send: send.into(), receive: owned(receive), root })
}

pub fn scatterv(form: Form, send: Blocks, recv: Data, root: i32, comm: CommHandle) -> Result {
    let on @ (_, comm) = find(comm)?;
    let Role { root, is_root, has_share } = Role::of(comm, root)?;
    let send = when(is_root, || blocks::varying(send, peers(comm)))?;
    let receive = when(has_share, || unless_in_place(recv.0, || recv.checked()))?;
    require_distinct(receive, own_of(comm, &send))?;
    form.run(on, Collective::Scatterv { send, receive: owned(receive), root })
}

pub fn allgather(form: Form, send: Data, recv: Data, comm: CommHandle) -> Result {
    let on @ (_, comm) = find(comm)?;
    let send = unless_in_place(send.0, || send.checked())?;
    let receive = blocks::together(recv, peers(comm))?;
    require_distinct(send, own_block(comm, receive))?;
    form.run(on, Collective::Allgather { send: owned(send), receive: receive.into() })
}

pub fn allgatherv(form: Form, send: Data, recv: Blocks, comm: CommHandle) -> Result {
    let on @ (_, comm) = find(comm)?;
    let send = unless_in_place(send.0, || send.checked())?;
    let receive = blocks::varying(recv, peers(comm))?;
    require_distinct(send, own_of(comm, &receive))?;
    form.run(on, Collective::Allgatherv { send: owned(send), receive })
}

pub fn alltoall(form: Form, send: Data, recv: Data, comm: CommHandle) -> Result {
    let on @ (_, comm) = find(comm)?;
    let send = unless_in_place(send.0, || blocks::together(send, peers(comm)))?;
    let receive = blocks::together(recv, peers(comm))?;
    require_distinct(send, start_of(receive))?;
    form.run(on, Collective::Alltoall { send: owned(send), receive: receive.into() })
}

pub fn alltoallv(form: Form, send: Blocks, recv: Blocks, comm: CommHandle) -> Result {
    let on @ (_, comm) = find(comm)?;
    let send = unless_in_place(send.0, || blocks::varying(send, peers(comm)))?;
    exchange(form, on, send, blocks::varying(recv, peers(comm))?)
}

pub fn alltoallw(form: Form, send: TypedBlocks, recv: TypedBlocks, comm: CommHandle) -> Result {
    let on @ (_, comm) = find(comm)?;
    let send = unless_in_place(send.0, || blocks::typed(send, peers(comm)))?;
    exchange(form, on, send, blocks::typed(recv, peers(comm))?)
}

#[inline(never)]
fn exchange(form: Form, on: Comm, send: Option<Vec<Buffer>>, receive: Vec<Buffer>) -> Result {
    for (from, to) in send.as_deref().unwrap_or_default().iter().zip(&receive) {
        require_apart(start_of_block(from), start_of_block(to))?;
    }
    form.run(on, Collective::Alltoallv { send, receive })
}
