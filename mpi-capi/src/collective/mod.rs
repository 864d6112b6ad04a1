//! Collectives. One function serves a call's blocking, non-blocking and persistent forms: it turns
//! the arguments that are significant on this rank into a [`Collective`], which its [`Form`] runs.

mod blocks;
pub mod movement;
pub mod neighbourhood;
pub mod reduction;

use crate::abi::*;
use crate::argument::{Address, Checked};
use crate::error::{Result, Scope, fail};
use crate::state::process;
use crate::{checks, communicator, info, request};
use mpi_core::{Buffer, Collective, Communicator, Root, Start};
use std::cell::Cell;

/// The name of the call, and the arguments that its form adds.
#[derive(Clone, Copy)]
pub enum Form<'a> {
    Blocking(&'static str),
    Immediate(&'static str, &'a Cell<RequestHandle>),
    Persistent(&'static str, InfoHandle, &'a Cell<RequestHandle>),
}

impl Form<'_> {
    /// A collective is large, so callers build it here, of parts that own nothing.
    #[inline(always)]
    fn run(self, (comm, core): Comm, mut collective: Collective) -> Result {
        let (known, process) = (collective.known(), process());
        if process.is_scheduled() {
            checks::collective(&collective, core);
        }
        let (name, how) = match self {
            Self::Blocking(name) => (name, Start::Blocking),
            Self::Immediate(name, _) => (name, Start::Immediate),
            Self::Persistent(name, info, request) => {
                return persist(name, comm, info, &collective).map(|made| request.set(made));
            }
        };
        let mut call = process.enter(name);
        let id = call.start_known_collective(core, known, how)?;
        match self {
            Self::Immediate(_, request) => {
                request.set(request::register(&mut call, id, Scope::Comm(comm))?)
            }
            _ => call.finish(id)?,
        }
        drop(call);
        blocks::recycle(&mut collective);
        Ok(())
    }
}

/// A communicator's handle, and what it names.
type Comm = (CommHandle, &'static Communicator);

#[inline(always)]
fn find(handle: CommHandle) -> Result<Comm> {
    Ok((handle, communicator::get(handle)?))
}

#[inline(never)]
fn persist(
    name: &'static str,
    comm: CommHandle,
    info: InfoHandle,
    collective: &Collective,
) -> Result<RequestHandle> {
    info::hints(info)?;
    let core = communicator::TABLE.get(comm)?.core.clone();
    collective.check(&core)?;
    let (tag, collective) = (core.reserve_persistent(), collective.clone());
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
    #[inline(always)]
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
    Ok(if address.is_in_place() { None } else { Some(read()?) })
}

#[inline(always)]
fn owned(data: Option<Checked>) -> Option<Buffer> {
    data.map(Buffer::from)
}

/// The address of its data, if it has any and no gaps.
#[inline(always)]
pub fn start_of(data: Checked) -> Option<usize> {
    data.span().map(|(start, _)| start)
}

/// The same for one of a list.
#[inline(always)]
fn start_of_block(block: &Buffer) -> Option<usize> {
    block.as_contiguous().filter(|_| !block.is_empty()).map(|start| start.addr())
}

/// Refuses one piece of memory as both input and output (MPI 4.1, section 2.3).
#[inline(always)]
pub fn require_distinct(one: Option<Checked>, other: Option<usize>) -> Result {
    require_apart(one.and_then(start_of), other)
}

#[inline(always)]
fn require_apart(one: Option<usize>, other: Option<usize>) -> Result {
    if one.is_some() && one == other {
        return fail!(
            Buffer,
            "the send and receive buffers are the same; use MPI_IN_PLACE for that"
        );
    }
    Ok(())
}
