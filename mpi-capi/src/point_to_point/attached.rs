//! The buffers for buffered sends: the process's, and those of communicators and sessions.

use super::buffered::{Flush, POOL};
use crate::abi::*;
use crate::argument::{Address, IntegerOut, natural};
use crate::error::{Result, Scope, fail};
use crate::{checks, communicator, request, session};
use mpi_core::{Context, ErrorClass};
use std::cell::Cell;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Owner {
    Process,
    Comm(Context),
    /// The slot of its handle, which `MPI_SESSION_NULL` lacks.
    Session(Option<u32>),
}

pub(super) struct Attached {
    address: usize,
    pub size: usize,
    pub used: usize,
    is_automatic: bool,
}

impl Attached {
    pub fn room(&self) -> usize {
        if self.is_automatic { usize::MAX } else { self.size.saturating_sub(self.used) }
    }
}

impl Owner {
    pub fn of_session(session: SessionHandle) -> Self {
        Self::Session(session.slot())
    }

    fn comm(comm: CommHandle) -> Result<Self> {
        Ok(Self::Comm(communicator::get(comm)?.context()))
    }

    fn session(session: SessionHandle) -> Result<Self> {
        session::TABLE.get(session).map(|_| Self::of_session(session))
    }

    fn attach(self, buffer: Address, size: i64) -> Result {
        let is_automatic = buffer.pointer() == AUTOMATIC;
        let size = if is_automatic { 0 } else { natural(size, ErrorClass::Arg, "size")? };
        checks::bytes("a buffer", buffer.pointer(), size);
        let mut pool = POOL.held();
        if pool.attached.contains_key(&self) {
            return fail!(Buffer, "a buffer is attached already");
        }
        if buffer.pointer().is_null() && size > 0 {
            return fail!(Buffer, "the buffer is a null pointer, but its size is {size}");
        }
        let address = buffer.pointer() as usize;
        pool.attached.insert(self, Attached { address, size, used: 0, is_automatic });
        Ok(())
    }

    fn detach(self, name: &'static str, address: &Cell<usize>, size: IntegerOut) -> Result {
        self.flush(name)?;
        let attached = POOL.held().detach(self);
        let (start, len) = attached.map_or((0, 0), |it| (it.address, it.size));
        address.set(start);
        size.set_or_undefined(len);
        Ok(())
    }

    fn flush(self, name: &'static str) -> Result {
        Flush::of(Some(self)).wait(name);
        Ok(())
    }

    fn start_flush(self, scope: Scope, request: &Cell<RequestHandle>) -> Result {
        request::flush(scope, Flush::of(Some(self))).map(|made| request.set(made))
    }
}

/// The owner has been freed.
pub fn forget(owner: Owner) {
    POOL.held().detach(owner);
}

pub fn buffer_attach(buffer: Address, size: i64) -> Result {
    Owner::Process.attach(buffer, size)
}

pub fn buffer_detach(name: &'static str, address: &Cell<usize>, size: IntegerOut) -> Result {
    Owner::Process.detach(name, address, size)
}

pub fn buffer_flush(name: &'static str) -> Result {
    Owner::Process.flush(name)
}

pub fn buffer_iflush(request: &Cell<RequestHandle>) -> Result {
    Owner::Process.start_flush(Scope::Process, request)
}

pub fn comm_attach_buffer(comm: CommHandle, buffer: Address, size: i64) -> Result {
    Owner::comm(comm)?.attach(buffer, size)
}

pub fn comm_detach_buffer(
    name: &'static str,
    comm: CommHandle,
    address: &Cell<usize>,
    size: IntegerOut,
) -> Result {
    Owner::comm(comm)?.detach(name, address, size)
}

pub fn comm_flush_buffer(name: &'static str, comm: CommHandle) -> Result {
    Owner::comm(comm)?.flush(name)
}

pub fn comm_iflush_buffer(comm: CommHandle, request: &Cell<RequestHandle>) -> Result {
    Owner::comm(comm)?.start_flush(Scope::Comm(comm), request)
}

pub fn session_attach_buffer(session: SessionHandle, buffer: Address, size: i64) -> Result {
    Owner::session(session)?.attach(buffer, size)
}

pub fn session_detach_buffer(
    name: &'static str,
    session: SessionHandle,
    address: &Cell<usize>,
    size: IntegerOut,
) -> Result {
    Owner::session(session)?.detach(name, address, size)
}

pub fn session_flush_buffer(name: &'static str, session: SessionHandle) -> Result {
    Owner::session(session)?.flush(name)
}

pub fn session_iflush_buffer(session: SessionHandle, request: &Cell<RequestHandle>) -> Result {
    Owner::session(session)?.start_flush(Scope::Session(session), request)
}
