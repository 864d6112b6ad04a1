//! Making and freeing communicators.

use super::{TABLE, adopt, get, make};
use crate::abi::*;
use crate::error::{Result, Scope};
use crate::point_to_point::attached;
use crate::state::enter;
use crate::{checks, group, info, request};
use mpi_core::{Collective, RequestId};
use mpi_runtime::Mutex;
use std::cell::Cell;

/// The collectives of copies that have failed here, which the program has no request for.
static FAILED_COPIES: Mutex<Vec<RequestId>> = Mutex::new(Vec::new());

/// Left under way at finalize, their later messages would be taken for a mismatch.
pub fn await_failed_copies(name: &'static str) {
    let failed = std::mem::take(&mut *FAILED_COPIES.held());
    failed.into_iter().for_each(|id| drop(enter(name).wait_for(id)));
}

/// Starts the copy, and gives it a handle with the attributes that their callbacks choose.
fn start_duplicate(
    name: &'static str,
    comm: CommHandle,
    info: InfoHandle,
    new: &Cell<CommHandle>,
) -> Result<RequestId> {
    let old = TABLE.get(comm)?;
    info::hints(info)?;
    new.set(MPI_COMM_NULL);
    let (core, id) = enter(name).collectives().duplicate(&old.core);
    let handle = TABLE.insert(old.child(core))?;
    let copy = TABLE.get(handle)?;
    let filled =
        copy.hints.update(info).and_then(|()| old.attributes.copy_to(comm, &copy.attributes));
    if let Err(failure) = filled {
        // The other ranks' copies may succeed, and need this one's messages.
        let (mut call, mut failed) = (enter(name), FAILED_COPIES.held());
        failed.retain(|&earlier| call.p2p.take(earlier).is_none());
        failed.push(id);
        drop((failed, call));
        // The first failure is the one to tell.
        _ = copy.attributes.clear(handle);
        return TABLE.remove(handle).and(Err(failure));
    }
    new.set(handle);
    Ok(id)
}

pub fn comm_dup(name: &'static str, comm: CommHandle, new: &Cell<CommHandle>) -> Result {
    comm_dup_with_info(name, comm, MPI_INFO_NULL, new)
}

pub fn comm_dup_with_info(
    name: &'static str,
    comm: CommHandle,
    info: InfoHandle,
    new: &Cell<CommHandle>,
) -> Result {
    let id = start_duplicate(name, comm, info, new)?;
    Ok(enter(name).finish(id)?)
}

pub fn comm_idup(
    name: &'static str,
    comm: CommHandle,
    new: &Cell<CommHandle>,
    request: &Cell<RequestHandle>,
) -> Result {
    comm_idup_with_info(name, comm, MPI_INFO_NULL, new, request)
}

pub fn comm_idup_with_info(
    name: &'static str,
    comm: CommHandle,
    info: InfoHandle,
    new: &Cell<CommHandle>,
    request: &Cell<RequestHandle>,
) -> Result {
    let id = start_duplicate(name, comm, info, new)?;
    request::register(&mut enter(name), id, Scope::Comm(comm)).map(|made| request.set(made))
}

pub fn comm_create(comm: CommHandle, group: GroupHandle, new: &Cell<CommHandle>) -> Result {
    make("MPI_Comm_create", comm, new, |call, comm| {
        Ok(call.collectives().create(comm, group::get(group)?)?)
    })?;
    if let Some(made) = TABLE.find(new.get()) {
        checks::misuse::created(&made.core, group::get(group)?);
    }
    Ok(())
}

pub fn comm_create_group(
    comm: CommHandle,
    group: GroupHandle,
    tag: i32,
    new: &Cell<CommHandle>,
) -> Result {
    make("MPI_Comm_create_group", comm, new, |call, comm| {
        Ok(call.collectives().create_group(comm, group::get(group)?, tag)?)
    })
}

pub fn comm_split(comm: CommHandle, colour: i32, key: i32, new: &Cell<CommHandle>) -> Result {
    let colour = (colour != MPI_UNDEFINED).then_some(colour);
    make("MPI_Comm_split", comm, new, |call, comm| {
        Ok(call.collectives().split(comm, colour, key)?)
    })
}

pub fn intercomm_create(
    local: CommHandle,
    leader: i32,
    peers: CommHandle,
    remote_leader: i32,
    tag: i32,
    new: &Cell<CommHandle>,
) -> Result {
    adopt("MPI_Intercomm_create", local, new, |call, local| {
        let peers = (leader as u32 == local.rank()).then(|| get(peers)).transpose()?;
        let bridge = peers.map(|peers| (peers, remote_leader as u32));
        Ok(call.create_inter((local, leader as u32), bridge, tag)?)
    })
}

pub fn intercomm_merge(comm: CommHandle, high: bool, new: &Cell<CommHandle>) -> Result {
    make("MPI_Intercomm_merge", comm, new, |call, comm| Ok(call.collectives().merge(comm, high)?))
}

pub fn comm_free(comm: &Cell<CommHandle>) -> Result {
    let handle = comm.get();
    TABLE.require_made(handle)?.attributes.clear(handle)?;
    attached::forget(attached::Owner::Comm(TABLE.remove(handle)?.core.context()));
    comm.set(MPI_COMM_NULL);
    Ok(())
}

pub fn comm_disconnect(comm: &Cell<CommHandle>) -> Result {
    let core = &TABLE.require_made(comm.get())?.core;
    let mut call = enter("MPI_Comm_disconnect");
    // What is pending on it completes first, even if its request has been freed.
    for request in call.p2p.reclaim(|context| context == core.context()) {
        call.wait_for(request);
    }
    let barrier = call.start_collective(core, &Collective::Barrier, None)?;
    call.finish(barrier)?;
    drop(call);
    comm_free(comm)
}
