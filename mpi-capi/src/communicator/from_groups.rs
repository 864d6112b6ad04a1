//! Communicators that have no parent, and so take their hints and error handler as arguments.

use super::{Comm, TABLE, predefined};
use crate::abi::*;
use crate::error::{Handling, Result, fail};
use crate::state::enter;
use crate::{group, info};
use mpi_core::{Communicator, Pending};
use mpi_runtime::Call;
use std::cell::Cell;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

/// Stands for a string among the tags of the world's own constructors.
fn tag_of(text: &[u8]) -> Result<i32> {
    if text.len() >= MPI_MAX_STRINGTAG_LEN as usize {
        return fail!(Arg, "the string tag is longer than MPI_MAX_STRINGTAG_LEN allows");
    }
    Ok((BuildHasherDefault::<DefaultHasher>::new().hash_one(text) >> 33) as i32)
}

fn make(
    name: &'static str,
    (group, info, handler): (GroupHandle, InfoHandle, ErrhandlerHandle),
    new: &Cell<CommHandle>,
    start: impl FnOnce(&mut Call, &Communicator) -> Result<Pending>,
) -> Result {
    new.set(MPI_COMM_NULL);
    info::hints(info)?;
    let (handling, mut call) = (Handling::given::<Comm>(handler)?, enter(name));
    let pending = start(&mut call, predefined(MPI_COMM_WORLD))?;
    call.finish(pending.request)?;
    let Some(core) = pending.take() else { return Ok(()) };
    let made = Comm { session: group::session_of(group), ..Comm::new(core, handling) };
    made.hints.update(info)?;
    TABLE.insert(made).map(|handle| new.set(handle))
}

pub fn comm_create_from_group(
    group: GroupHandle,
    tag: &[u8],
    info: InfoHandle,
    handler: ErrhandlerHandle,
    new: &Cell<CommHandle>,
) -> Result {
    make("MPI_Comm_create_from_group", (group, info, handler), new, |call, world| {
        Ok(call.collectives().create_group(world, group::get(group)?, tag_of(tag)?)?)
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
        let pending = call.collectives().create_group(world, group::get(local)?, tag)?;
        call.finish(pending.request)?;
        let Some(local) = pending.take() else {
            return fail!(Group, "this process is not in the local group");
        };
        let other = match leader as u32 == local.rank() {
            true => group::get(remote)?.translate(remote_leader, world.group())?,
            false => None,
        };
        let bridge = other.map(|other| (world, other));
        Ok(call.collectives().create_inter(&local, leader as u32, bridge, tag)?)
    })
}
