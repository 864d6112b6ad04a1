//! Groups.

use crate::abi::*;
use crate::argument::{Array, natural};
use crate::error::Result;
use crate::handle::{Object, Table};
use crate::state::process;
use mpi_core::{Comparison, ErrorClass, Group};
use std::cell::Cell;

static TABLE: Table<Members> = Table::new();

struct Members {
    group: Group,
    /// The one that it derives from, if any.
    session: SessionHandle,
}

impl Object for Members {
    type Handle = GroupHandle;
    const NOUN: &str = "group";
    const CLASS: ErrorClass = ErrorClass::Group;

    fn predefined() -> Vec<(Self::Handle, Self)> {
        vec![(MPI_GROUP_EMPTY, Self { group: Group::empty(), session: MPI_SESSION_NULL })]
    }
}

pub fn get(group: GroupHandle) -> Result<&'static Group> {
    Ok(&TABLE.get(group)?.group)
}

pub fn session_of(group: GroupHandle) -> SessionHandle {
    TABLE.find(group).map_or(MPI_SESSION_NULL, |members| members.session)
}

/// Gives the program a handle for `group`.
pub fn give(group: Group, handle: &Cell<GroupHandle>) -> Result {
    give_in(MPI_SESSION_NULL, group, handle)
}

/// The same for one that derives from a session.
pub fn give_in(session: SessionHandle, group: Group, handle: &Cell<GroupHandle>) -> Result {
    let is_empty = group.size() == 0;
    handle.set(if is_empty {
        MPI_GROUP_EMPTY
    } else {
        TABLE.insert(Members { group, session })?
    });
    Ok(())
}

pub fn code_of(comparison: Comparison) -> i32 {
    match comparison {
        Comparison::Identical => MPI_IDENT,
        Comparison::Congruent => MPI_CONGRUENT,
        Comparison::Similar => MPI_SIMILAR,
        Comparison::Unequal => MPI_UNEQUAL,
    }
}

fn or_undefined(rank: Option<u32>) -> i32 {
    rank.map_or(MPI_UNDEFINED, |rank| rank as i32)
}

fn listed(n: i32, ranks: Array<i32>) -> Result<Vec<i32>> {
    ranks.read(natural(n, ErrorClass::Arg, "n")?)
}

fn triples(n: i32, ranges: Array<i32>) -> Result<Vec<[i32; 3]>> {
    Ok(ranges.read(3 * natural(n, ErrorClass::Arg, "n")?)?.as_chunks().0.to_vec())
}

pub fn group_size(group: GroupHandle, size: &Cell<i32>) -> Result {
    get(group).map(|group| size.set(group.size() as i32))
}

pub fn group_rank(group: GroupHandle, rank: &Cell<i32>) -> Result {
    get(group).map(|group| rank.set(or_undefined(group.rank_of(process().rank()))))
}

pub fn group_translate_ranks(
    from: GroupHandle,
    n: i32,
    ranks: Array<i32>,
    to: GroupHandle,
    translated: Array<i32>,
) -> Result {
    let (from, to) = (get(from)?, get(to)?);
    let translate = |rank| match rank {
        MPI_PROC_NULL => Ok(rank),
        _ => Ok(or_undefined(from.translate(rank, to)?)),
    };
    translated.write(&listed(n, ranks)?.into_iter().map(translate).collect::<Result<Vec<_>>>()?)
}

pub fn group_compare(one: GroupHandle, other: GroupHandle, result: &Cell<i32>) -> Result {
    result.set(code_of(get(one)?.compare(get(other)?)));
    Ok(())
}

pub fn group_union(one: GroupHandle, other: GroupHandle, new: &Cell<GroupHandle>) -> Result {
    let first = if one == MPI_GROUP_EMPTY { other } else { one };
    give_in(session_of(first), get(one)?.union(get(other)?), new)
}

pub fn group_intersection(one: GroupHandle, other: GroupHandle, new: &Cell<GroupHandle>) -> Result {
    give_in(session_of(one), get(one)?.intersection(get(other)?), new)
}

pub fn group_difference(one: GroupHandle, other: GroupHandle, new: &Cell<GroupHandle>) -> Result {
    give_in(session_of(one), get(one)?.difference(get(other)?), new)
}

pub fn group_incl(
    group: GroupHandle,
    n: i32,
    ranks: Array<i32>,
    new: &Cell<GroupHandle>,
) -> Result {
    give_in(session_of(group), get(group)?.include(&listed(n, ranks)?)?, new)
}

pub fn group_excl(
    group: GroupHandle,
    n: i32,
    ranks: Array<i32>,
    new: &Cell<GroupHandle>,
) -> Result {
    give_in(session_of(group), get(group)?.exclude(&listed(n, ranks)?)?, new)
}

pub fn group_range_incl(
    group: GroupHandle,
    n: i32,
    ranges: Array<i32>,
    new: &Cell<GroupHandle>,
) -> Result {
    give_in(session_of(group), get(group)?.include_ranges(&triples(n, ranges)?)?, new)
}

pub fn group_range_excl(
    group: GroupHandle,
    n: i32,
    ranges: Array<i32>,
    new: &Cell<GroupHandle>,
) -> Result {
    give_in(session_of(group), get(group)?.exclude_ranges(&triples(n, ranges)?)?, new)
}

pub fn group_free(group: &Cell<GroupHandle>) -> Result {
    // Constructors return it, so programs free it.
    if group.get() != MPI_GROUP_EMPTY {
        TABLE.remove(group.get())?;
    }
    group.set(MPI_GROUP_NULL);
    Ok(())
}
