//! Messages between two ranks, and the checks of their ranks and tags.

pub mod attached;
pub mod buffered;
pub mod exchange;
pub mod receive;
pub mod send;

use crate::abi::*;
use crate::error::{Failure, Result};
use mpi_core::{Buffer, Communicator, ErrorClass, Pattern, RequestId, SendMode, Status};
use mpi_runtime::Call;

/// Where a message goes.
#[derive(Clone, Copy)]
pub struct Destination {
    /// A rank or `MPI_PROC_NULL`.
    rank: i32,
    tag: i32,
}

/// Where a message may come from.
#[derive(Clone, Copy)]
pub struct Source {
    /// A rank, `MPI_ANY_SOURCE` or `MPI_PROC_NULL`.
    rank: i32,
    tag: i32,
}

impl Destination {
    #[inline(always)]
    pub fn new(comm: &Communicator, dest: i32, tag: i32) -> Result<Self> {
        if dest.cast_unsigned() >= comm.remote_size() && dest != MPI_PROC_NULL {
            return Err(bad_rank(comm, "destination", dest));
        }
        if tag < 0 {
            return Err(bad_tag(tag));
        }
        Ok(Self { rank: dest, tag })
    }

    #[inline(always)]
    fn rank(&self) -> Option<u32> {
        self.rank.try_into().ok()
    }

    /// A buffer for `MPI_PROC_NULL` may lie anywhere.
    #[inline(always)]
    pub fn uses(self, data: &Buffer) -> Option<&Buffer> {
        self.rank().and(Some(data))
    }

    #[inline(always)]
    pub fn send(
        self,
        call: &mut Call,
        comm: &Communicator,
        data: &Buffer,
        mode: SendMode,
    ) -> RequestId {
        let Some(rank) = self.rank() else { return RequestId::DONE };
        call.start_send(comm, rank, self.tag, data, mode)
    }
}

impl Source {
    #[inline(always)]
    pub fn new(comm: &Communicator, rank: i32, tag: i32) -> Result<Self> {
        if rank.cast_unsigned() >= comm.remote_size()
            && !matches!(rank, MPI_ANY_SOURCE | MPI_PROC_NULL)
        {
            return Err(bad_rank(comm, "source", rank));
        }
        if tag < 0 && tag != MPI_ANY_TAG {
            return Err(bad_tag(tag));
        }
        Ok(Self { rank, tag })
    }

    /// `None` for `MPI_PROC_NULL`.
    #[inline(always)]
    fn pattern(self, comm: &Communicator) -> Option<Pattern> {
        let tag = (self.tag != MPI_ANY_TAG).then_some(self.tag);
        (self.rank != MPI_PROC_NULL)
            .then(|| Pattern::new(comm.context(), self.rank.try_into().ok(), tag))
    }

    #[inline(always)]
    pub fn uses(self, room: &Buffer) -> Option<&Buffer> {
        (self.rank != MPI_PROC_NULL).then_some(room)
    }

    #[inline(always)]
    pub fn receive(self, call: &mut Call, comm: &Communicator, buffer: &Buffer) -> RequestId {
        match self.pattern(comm) {
            Some(pattern) => call.p2p.receive(pattern, buffer),
            None => receive_from_proc_null(call),
        }
    }
}

/// MPI 4.1, section 3.10.
fn status_of_proc_null() -> Status {
    Status { source: MPI_PROC_NULL.cast_unsigned(), tag: MPI_ANY_TAG, ..Status::default() }
}

#[inline(never)]
pub fn receive_from_proc_null(call: &mut Call) -> RequestId {
    let id = call.p2p.start_external();
    call.p2p.complete_external(id, status_of_proc_null());
    id
}

#[cold]
#[inline(never)]
fn bad_rank(comm: &Communicator, role: &str, rank: i32) -> Failure {
    let (name, last) = (comm.name(), comm.remote_size() - 1);
    let name = if name.is_empty() { "the communicator" } else { &name };
    let rank = program_rank(rank);
    let message = format!("the {role} is rank {rank}, but {name} has ranks 0 to {last}");
    Failure::new(ErrorClass::Rank, message)
}

#[cold]
#[inline(never)]
fn bad_tag(tag: i32) -> Failure {
    let tag = program_tag(tag);
    Failure::new(ErrorClass::Tag, format!("the tag is {tag}, but must not be negative"))
}
