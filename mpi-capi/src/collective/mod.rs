//! Collectives. One function serves a call's blocking, non-blocking and persistent forms: it turns
//! the arguments that are significant on this rank into a [`Collective`], which its [`Form`] runs.

mod blocks;
pub mod movement;
pub mod neighbourhood;
pub mod reduction;

use crate::abi::*;
use crate::argument::Address;
use crate::error::{Result, Scope, fail};
use crate::state::{enter, process};
use crate::{checks, communicator, info, request};
use mpi_core::{Buffer, Collective, Communicator, Root};
use std::cell::Cell;

/// The name of the call, and the arguments that its form adds.
#[derive(Clone, Copy)]
pub enum Form<'a> {
    Blocking(&'static str),
    Immediate(&'static str, &'a Cell<RequestHandle>),
    Persistent(&'static str, InfoHandle, &'a Cell<RequestHandle>),
}

impl Form<'_> {
    #[inline(always)]
    fn run(
        self,
        comm: CommHandle,
        describe: impl FnOnce(&Communicator) -> Result<Collective>,
    ) -> Result {
        let core = communicator::get(comm)?;
        // It is large, so it stays where it was built.
        let (mut described, process) = (describe(core), process());
        let Ok(collective) = &mut described else { return described.map(drop) };
        if process.is_scheduled() {
            checks::collective(collective, core);
        }
        match self {
            Self::Blocking(name) => process.enter(name).blocking_collective(core, collective)?,
            Self::Immediate(name, request) => request.set(start(name, comm, collective)?),
            Self::Persistent(name, info, request) => {
                return persist(name, comm, info, described?).map(|made| request.set(made));
            }
        }
        blocks::recycle(collective);
        Ok(())
    }
}

#[inline(always)]
fn start(name: &'static str, comm: CommHandle, collective: &Collective) -> Result<RequestHandle> {
    let mut call = enter(name);
    let id = call.start_collective(communicator::get(comm)?, collective, None)?;
    request::register(&mut call, id, Scope::Comm(comm))
}

#[inline(never)]
fn persist(
    name: &'static str,
    comm: CommHandle,
    info: InfoHandle,
    collective: Collective,
) -> Result<RequestHandle> {
    info::hints(info)?;
    let core = communicator::TABLE.get(comm)?.core.clone();
    collective.check(&core)?;
    let tag = core.reserve_persistent();
    request::persistent(Scope::Comm(comm), move |call| {
        call.name_call(name);
        Ok(call.start_collective(&core, &collective, Some(tag))?)
    })
}

/// Which of a rooted collective's arguments are significant on this rank.
#[derive(Clone, Copy)]
struct Role {
    root: Root,
    /// Those of the root.
    is_root: bool,
    /// Those that describe one rank's share.
    has_share: bool,
}

impl Role {
    #[inline]
    fn of(comm: &Communicator, root: i32) -> Result<Self> {
        let (root, is_root, has_share) = match root {
            0.. if (root as u32) < comm.remote_size() => {
                (Root::Rank(root as u32), !comm.is_inter() && root as u32 == comm.rank(), true)
            }
            MPI_ROOT if comm.is_inter() => (Root::Here, true, false),
            MPI_PROC_NULL if comm.is_inter() => (Root::Elsewhere, false, false),
            _ => {
                return fail!(
                    Root,
                    "the root {} is not among {} ranks",
                    program_rank(root),
                    comm.remote_size()
                );
            }
        };
        Ok(Self { root, is_root, has_share })
    }
}

/// Arguments that are not significant may hold anything, so they are not looked at.
#[inline(always)]
fn when<T: Default>(is_significant: bool, read: impl FnOnce() -> Result<T>) -> Result<T> {
    if is_significant { read() } else { Ok(T::default()) }
}

/// `None` for `MPI_IN_PLACE`.
#[inline(always)]
fn unless_in_place<T>(address: Address, read: impl FnOnce() -> Result<T>) -> Result<Option<T>> {
    if address.is_in_place() { Ok(None) } else { read().map(Some) }
}

/// Refuses one piece of memory as both input and output (MPI 4.1, section 2.3).
#[inline(always)]
pub fn require_distinct(one: Option<&Buffer>, other: &Buffer) -> Result {
    let start = |buffer: &Buffer| buffer.as_contiguous().filter(|_| !buffer.is_empty());
    if one.and_then(start).is_some_and(|one| Some(one) == start(other)) {
        return fail!(
            Buffer,
            "the send and receive buffers are the same; use MPI_IN_PLACE for that"
        );
    }
    Ok(())
}
