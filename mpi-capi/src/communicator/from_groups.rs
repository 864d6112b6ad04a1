//! Communicators that have no parent, and so take their hints and error handler as arguments.

use super::{Comm, TABLE, predefined};
use crate::abi::*;
use crate::error::{Handling, Result, fail};
use crate::state::enter;
use crate::{group, info};
use mpi_core::Communicator;
use mpi_runtime::Call;
use std::cell::Cell;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

/// Stands for a string among the tags of the world's own constructors.
fn tag_of(text: &[u8]) -> Result<i32> {
    if text.len() >= program::MPI_MAX_STRINGTAG_LEN.get() as usize {
        return fail!(Arg, "the string tag is longer than MPI_MAX_STRINGTAG_LEN allows");
    }
    Ok((BuildHasherDefault::<DefaultHasher>::new().hash_one(text) >> 33) as i32)
}

fn make(
    name: &'static str,
    (group, info, handler): (GroupHandle, InfoHandle, ErrhandlerHandle),
    new: &Cell<CommHandle>,
    start: impl FnOnce(&mut Call, &Communicator) -> Result<Option<Arc<Communicator>>>,
) -> Result {
    new.set(MPI_COMM_NULL);
    info::hints(info)?;
    let (handling, mut call) = (Handling::given::<Comm>(handler)?, enter(name));
    let Some(core) = start(&mut call, predefined(MPI_COMM_WORLD))? else { return Ok(()) };
    let made = Comm { session: group::session_of(group), ..Comm::new(core, handling) };
    made.hints.update(info)?;
    TABLE.insert(made).map(|handle| new.set(handle))
}

fn of_group(
    call: &mut Call,
    world: &Communicator,
    group: GroupHandle,
    tag: i32,
) -> Result<Option<Arc<Communicator>>> {
    let pending = call.collectives().create_from_group(world, group::get(group)?, tag)?;
    call.finish(pending.request)?;
    Ok(pending.take())
}

pub fn comm_create_from_group(
    group: GroupHandle,
    tag: &[u8],
    info: InfoHandle,
    handler: ErrhandlerHandle,
    new: &Cell<CommHandle>,
) -> Result {
    make("MPI_Comm_create_from_group", (group, info, handler), new, |call, world| {
        of_group(call, world, group, tag_of(tag)?)
    })
}

pub fn intercomm_create_from_groups(
    local: GroupHandle,
    leader: i32,
    remote: GroupHandle,
    remote_leader: i32,
    tag: &[u8],
    info: InfoHandle,
    handler: ErrhandlerHandle,
    new: &Cell<CommHandle>,
) -> Result {
    if local == MPI_GROUP_EMPTY || remote == MPI_GROUP_EMPTY {
        new.set(MPI_COMM_NULL);
        return Ok(());
    }
    make("MPI_Intercomm_create_from_groups", (local, info, handler), new, |call, world| {
        let tag = tag_of(tag)?;
        let Some(local) = of_group(call, world, local, tag)? else {
            return fail!(Group, "this process is not in the local group");
        };
        let remote = (leader as u32 == local.rank()).then(|| group::get(remote)).transpose()?;
        let remote = remote.map(Communicator::bridge_to);
        let bridge = remote.as_ref().map(|remote| (remote, remote_leader as u32));
        Ok(Some(call.create_inter((&local, leader as u32), bridge, tag)?))
    })
}
