//! What a communicator says of itself.

use super::{TABLE, get};
use crate::abi::*;
use crate::argument::TextOut;
use crate::error::{Result, fail};
use crate::{group, hints, info, session};
use mpi_core::Communicator;
use std::cell::Cell;

fn get_inter(comm: CommHandle) -> Result<&'static Communicator> {
    let comm = get(comm)?;
    if comm.is_inter() {
        Ok(comm)
    } else {
        fail!(Comm, "only an inter-communicator has a remote group")
    }
}

pub fn comm_size(comm: CommHandle, size: &Cell<i32>) -> Result {
    get(comm).map(|comm| size.set(comm.size() as i32))
}

pub fn comm_rank(comm: CommHandle, rank: &Cell<i32>) -> Result {
    get(comm).map(|comm| rank.set(comm.rank() as i32))
}

pub fn comm_group(comm: CommHandle, group: &Cell<GroupHandle>) -> Result {
    group::give_in(TABLE.get(comm)?.session, get(comm)?.group().clone(), group)
}

pub fn comm_compare(one: CommHandle, other: CommHandle, result: &Cell<i32>) -> Result {
    result.set(group::code_of(get(one)?.compare(get(other)?)));
    Ok(())
}

pub fn comm_test_inter(comm: CommHandle, flag: &Cell<i32>) -> Result {
    get(comm).map(|comm| flag.set(comm.is_inter().into()))
}

pub fn comm_remote_size(comm: CommHandle, size: &Cell<i32>) -> Result {
    get_inter(comm).map(|comm| size.set(comm.remote_size() as i32))
}

pub fn comm_remote_group(comm: CommHandle, group: &Cell<GroupHandle>) -> Result {
    group::give_in(TABLE.get(comm)?.session, get_inter(comm)?.remote_group().clone(), group)
}

pub fn comm_get_name(comm: CommHandle, name: TextOut, len: &Cell<i32>) -> Result {
    let own =
        if comm == MPI_COMM_NULL { CommHandle::NULL_NAME.into() } else { get(comm)?.name_bytes() };
    name.set(own, program::MPI_MAX_OBJECT_NAME.get()).map(|stored| len.set(stored))
}

pub fn comm_set_name(comm: CommHandle, name: &[u8]) -> Result {
    get(comm).map(|comm| comm.set_name(name))
}

pub fn comm_get_info(comm: CommHandle, info: &Cell<InfoHandle>) -> Result {
    let comm = TABLE.get(comm)?;
    info.set(comm.hints.to_info()?);
    session::TABLE.find(comm.session).map_or(Ok(()), |session| {
        info::info_set(info.get(), hints::MEMORY_KINDS.as_bytes(), &session.memory_kinds)
    })
}

pub fn comm_set_info(comm: CommHandle, info: InfoHandle) -> Result {
    TABLE.get(comm)?.hints.update(info)
}
