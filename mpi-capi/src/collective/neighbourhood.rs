//! The collectives between neighbours in a topology.

use super::blocks::{self, TypedBlocks};
use super::{Comm, Form, find};
use crate::abi::*;
use crate::argument::{Blocks, Checked, Data};
use crate::error::Result;
use mpi_core::{Buffer, Collective, Communicator};

#[inline(always)]
fn sources(comm: &Communicator) -> Result<usize> {
    Ok(comm.require_topology()?.degrees(comm.rank()).0)
}

#[inline(always)]
fn destinations(comm: &Communicator) -> Result<usize> {
    Ok(comm.require_topology()?.degrees(comm.rank()).1)
}

#[inline(never)]
fn allgather(form: Form, on: Comm, send: Checked, receive: Vec<Buffer>) -> Result {
    form.run(on, Collective::NeighborAllgather { send: send.into(), receive })
}

#[inline(never)]
fn alltoall(form: Form, on: Comm, send: Vec<Buffer>, receive: Vec<Buffer>) -> Result {
    form.run(on, Collective::NeighborAlltoall { send, receive })
}

pub fn neighbor_allgather(form: Form, send: Data, recv: Data, comm: CommHandle) -> Result {
    let on @ (_, comm) = find(comm)?;
    let send = send.checked()?;
    let receive = blocks::equal(recv, sources(comm)?)?;
    allgather(form, on, send, receive)
}

pub fn neighbor_allgatherv(form: Form, send: Data, recv: Blocks, comm: CommHandle) -> Result {
    let on @ (_, comm) = find(comm)?;
    let send = send.checked()?;
    let receive = blocks::varying(recv, sources(comm)?)?;
    allgather(form, on, send, receive)
}

pub fn neighbor_alltoall(form: Form, send: Data, recv: Data, comm: CommHandle) -> Result {
    let on @ (_, comm) = find(comm)?;
    let send = blocks::equal(send, destinations(comm)?)?;
    let receive = blocks::equal(recv, sources(comm)?)?;
    alltoall(form, on, send, receive)
}

pub fn neighbor_alltoallv(form: Form, send: Blocks, recv: Blocks, comm: CommHandle) -> Result {
    let on @ (_, comm) = find(comm)?;
    let send = blocks::varying(send, destinations(comm)?)?;
    let receive = blocks::varying(recv, sources(comm)?)?;
    alltoall(form, on, send, receive)
}

pub fn neighbor_alltoallw(
    form: Form,
    send: TypedBlocks,
    recv: TypedBlocks,
    comm: CommHandle,
) -> Result {
    let on @ (_, comm) = find(comm)?;
    let send = blocks::typed(send, destinations(comm)?)?;
    let receive = blocks::typed(recv, sources(comm)?)?;
    alltoall(form, on, send, receive)
}
