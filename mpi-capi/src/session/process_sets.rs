//! The sets of processes that a session knows by name: the two that MPI requires.

use super::TABLE;
use crate::abi::*;
use crate::argument::TextOut;
use crate::error::{Result, fail};
use crate::{communicator, group, info};
use mpi_core::Group;
use std::cell::Cell;

const SETS: [(&str, CommHandle); 2] =
    [("mpi://WORLD", MPI_COMM_WORLD), ("mpi://SELF", MPI_COMM_SELF)];

/// As in MPICH, a name may be in any case.
pub fn find(name: &[u8]) -> Option<&'static Group> {
    let (_, comm) = SETS.iter().find(|(known, _)| known.as_bytes().eq_ignore_ascii_case(name))?;
    Some(communicator::predefined(*comm).group())
}

fn get(session: SessionHandle, name: &[u8]) -> Result<&'static Group> {
    TABLE.get(session)?;
    find(name).map_or_else(
        || fail!(Arg, "\"{}\" is neither mpi://WORLD nor mpi://SELF", name.escape_ascii()),
        Ok,
    )
}

pub fn session_get_num_psets(session: SessionHandle, info: InfoHandle, sets: &Cell<i32>) -> Result {
    TABLE.get(session)?;
    info::hints(info).map(|_| sets.set(SETS.len() as i32))
}

pub fn session_get_nth_pset(
    session: SessionHandle,
    info: InfoHandle,
    n: i32,
    room: &Cell<i32>,
    name: TextOut,
) -> Result {
    TABLE.get(session)?;
    info::hints(info)?;
    match usize::try_from(n).ok().and_then(|n| SETS.get(n)) {
        Some((found, _)) => info::give_string(found.as_bytes(), room, name),
        None => fail!(Arg, "n is {n}, but the session has {} process sets", SETS.len()),
    }
}

pub fn session_get_pset_info(
    session: SessionHandle,
    name: &[u8],
    info: &Cell<InfoHandle>,
) -> Result {
    let size = get(session, name)?.size().to_string();
    info::create(vec![("mpi_size".into(), size.into())]).map(|made| info.set(made))
}

pub fn group_from_session_pset(
    session: SessionHandle,
    name: &[u8],
    group: &Cell<GroupHandle>,
) -> Result {
    group::give_in(session, get(session, name)?.clone(), group)
}
