//! The collectives that only move data.

use super::blocks::TypedBlocks;
use super::{Form, Role, blocks, require_distinct, unless_in_place, when};
use crate::abi::*;
use crate::argument::{Address, Blocks, Data};
use crate::error::Result;
use mpi_core::{Buffer, Collective, Communicator};

fn peers(comm: &Communicator) -> usize {
    comm.remote_size() as usize
}

/// This rank's own among equal blocks. An inter-communicator's are all for other ranks.
#[inline(always)]
fn own_block(comm: &Communicator, all: &Buffer) -> Buffer {
    if comm.is_inter() || all.is_empty() || all.as_contiguous().is_none() {
        return Buffer::empty();
    }
    let len = all.len() / peers(comm);
    all.part(comm.rank() as usize * len, len)
}

#[inline(always)]
fn own_of<'a>(comm: &Communicator, blocks: &'a [Buffer]) -> &'a Buffer {
    static NONE: Buffer = Buffer::empty();
    blocks.get(comm.rank() as usize).filter(|_| !comm.is_inter()).unwrap_or(&NONE)
}

#[inline]
pub fn barrier(form: Form, comm: CommHandle) -> Result {
    form.run(comm, |_| Ok(Collective::Barrier))
}

#[inline]
pub fn bcast(
    form: Form,
    buffer: Address,
    count: i64,
    datatype: TypeHandle,
    root: i32,
    comm: CommHandle,
) -> Result {
    form.run(comm, move |comm| {
        let Role { root, is_root, has_share } = Role::of(comm, root)?;
        let buffer = when(is_root || has_share, || buffer.buffer(count, datatype))?;
        Ok(Collective::Bcast { buffer, root })
    })
}

pub fn gather(form: Form, send: Data, recv: Data, root: i32, comm: CommHandle) -> Result {
    form.run(comm, |comm| {
        let Role { root, is_root, has_share } = Role::of(comm, root)?;
        let send = when(has_share, || unless_in_place(send.0, || send.buffer()))?;
        let receive = when(is_root, || blocks::together(recv, peers(comm)))?;
        require_distinct(send.as_ref(), &own_block(comm, &receive))?;
        Ok(Collective::Gather { send, receive, root })
    })
}

pub fn gatherv(form: Form, send: Data, recv: Blocks, root: i32, comm: CommHandle) -> Result {
    form.run(comm, |comm| {
        let Role { root, is_root, has_share } = Role::of(comm, root)?;
        let send = when(has_share, || unless_in_place(send.0, || send.buffer()))?;
        let receive = when(is_root, || blocks::varying(recv, peers(comm)))?;
        require_distinct(send.as_ref(), own_of(comm, &receive))?;
        Ok(Collective::Gatherv { send, receive, root })
    })
}

pub fn scatter(form: Form, send: Data, recv: Data, root: i32, comm: CommHandle) -> Result {
    form.run(comm, |comm| {
        let Role { root, is_root, has_share } = Role::of(comm, root)?;
        let send = when(is_root, || blocks::together(send, peers(comm)))?;
        let receive = when(has_share, || unless_in_place(recv.0, || recv.buffer()))?;
        require_distinct(receive.as_ref(), &own_block(comm, &send))?;
        Ok(Collective::Scatter { send, receive, root })
    })
}

pub fn scatterv(form: Form, send: Blocks, recv: Data, root: i32, comm: CommHandle) -> Result {
    form.run(comm, |comm| {
        let Role { root, is_root, has_share } = Role::of(comm, root)?;
        let send = when(is_root, || blocks::varying(send, peers(comm)))?;
        let receive = when(has_share, || unless_in_place(recv.0, || recv.buffer()))?;
        require_distinct(receive.as_ref(), own_of(comm, &send))?;
        Ok(Collective::Scatterv { send, receive, root })
    })
}

pub fn allgather(form: Form, send: Data, recv: Data, comm: CommHandle) -> Result {
    form.run(comm, |comm| {
        let send = unless_in_place(send.0, || send.buffer())?;
        let receive = blocks::together(recv, peers(comm))?;
        require_distinct(send.as_ref(), &own_block(comm, &receive))?;
        Ok(Collective::Allgather { send, receive })
    })
}

pub fn allgatherv(form: Form, send: Data, recv: Blocks, comm: CommHandle) -> Result {
    form.run(comm, |comm| {
        let send = unless_in_place(send.0, || send.buffer())?;
        let receive = blocks::varying(recv, peers(comm))?;
        require_distinct(send.as_ref(), own_of(comm, &receive))?;
        Ok(Collective::Allgatherv { send, receive })
    })
}

pub fn alltoall(form: Form, send: Data, recv: Data, comm: CommHandle) -> Result {
    form.run(comm, move |comm| {
        let send = unless_in_place(send.0, || blocks::together(send, peers(comm)))?;
        let receive = blocks::together(recv, peers(comm))?;
        require_distinct(send.as_ref(), &receive)?;
        Ok(Collective::Alltoall { send, receive })
    })
}

pub fn alltoallv(form: Form, send: Blocks, recv: Blocks, comm: CommHandle) -> Result {
    form.run(comm, |comm| {
        let send = unless_in_place(send.0, || blocks::varying(send, peers(comm)))?;
        exchange(send, blocks::varying(recv, peers(comm))?)
    })
}

pub fn alltoallw(form: Form, send: TypedBlocks, recv: TypedBlocks, comm: CommHandle) -> Result {
    form.run(comm, |comm| {
        let send = unless_in_place(send.0, || blocks::typed(send, peers(comm)))?;
        exchange(send, blocks::typed(recv, peers(comm))?)
    })
}

fn exchange(send: Option<Vec<Buffer>>, receive: Vec<Buffer>) -> Result<Collective> {
    for (from, to) in send.iter().flatten().zip(&receive) {
        require_distinct(Some(from), to)?;
    }
    Ok(Collective::Alltoallv { send, receive })
}
