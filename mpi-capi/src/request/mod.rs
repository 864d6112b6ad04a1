//! Requests. Most handles hold the engine's own number for the operation, and have no object here.
//! The others name a [`Special`].

mod answers;
mod awaiting;
mod claims;
pub mod completion;
pub mod control;
pub mod generalised;
pub mod inspection;
pub mod partitioned;
pub mod persistent;
mod special;
pub mod staging;

pub use awaiting::Completion;
pub use claims::Claim;
pub use special::{exchange, flush, persistent};

use crate::abi::*;
use crate::error::{Failure, Result, Scope, fail};
use crate::handle::Table;
use crate::state::WithEngine;
use crate::status::Statuses;
use mpi_core::RequestId;
use mpi_runtime::{Call, Engine};
use special::Special;
use std::cell::Cell;

/// Stands for every send that was complete as it started.
pub const DONE: RequestHandle = RequestHandle::from_id(RequestId::DONE);

/// Who hears if one of the engine's requests fails, by its number.
static SCOPES: WithEngine<Vec<Scope>> = WithEngine::new(Vec::new());

/// The handle for an operation that has just started.
#[inline(always)]
pub fn register(call: &mut Engine, id: RequestId, scope: Scope) -> Result<RequestHandle> {
    match SCOPES.get(call).get_mut(id.0 as usize) {
        _ if id == RequestId::DONE => {}
        Some(place) => *place = scope,
        None => add_scope(call, id, scope)?,
    }
    Ok(RequestHandle::from_id(id))
}

#[cold]
fn add_scope(call: &mut Engine, id: RequestId, scope: Scope) -> Result {
    if id.0 >= SLOTS {
        call.p2p.cancel(id);
        call.p2p.detach(id);
        return fail!(NoMem, "at most {SLOTS} requests can exist at once");
    }
    SCOPES.get(call).resize(id.0 as usize + 1, scope);
    Ok(())
}

/// What a valid handle names.
#[derive(Clone, Copy)]
enum Request {
    Null,
    Engine(RequestId),
    Special(&'static Special),
}

impl Request {
    #[inline(always)]
    fn new(call: &Call, handle: RequestHandle) -> Result<Self> {
        if let Some(id) = handle.id().filter(|id| call.p2p.is_request(*id)) {
            Ok(Self::Engine(id))
        } else if handle == MPI_REQUEST_NULL {
            Ok(Self::Null)
        } else {
            special::TABLE.find(handle).map(Self::Special).ok_or_else(|| invalid(handle))
        }
    }

    /// The operation that it waits for next, which is complete only if the request is. A null or
    /// inactive request has none.
    #[inline(always)]
    fn awaited(self, call: &Call) -> Option<RequestId> {
        match self {
            Self::Null => None,
            Self::Engine(id) => Some(id),
            Self::Special(special) => special.awaited(call),
        }
    }

    #[inline(always)]
    fn is_pending(self, call: &Call) -> bool {
        self.awaited(call).is_some_and(|id| !call.p2p.is_complete(id))
    }

    /// Ends a request that is not pending, as `MPI_Wait` does.
    #[inline(always)]
    fn finish(self, call: &mut Call, handle: &Cell<RequestHandle>, status: Statuses) -> Result {
        match self {
            Self::Null => status.set_empty(),
            Self::Engine(id) => {
                let ended = call.p2p.take(id).ok_or_else(|| invalid(handle.get()))?;
                handle.set(MPI_REQUEST_NULL);
                return status.deliver(ended).map_err(|failure| blame(call, id, failure));
            }
            Self::Special(_) => special::finish(call, handle, status)?,
        }
        Ok(())
    }
}

#[cold]
fn blame(call: &mut Call, id: RequestId, failure: Failure) -> Failure {
    failure.within(scope_of(call, id))
}

fn scope_of(call: &mut Engine, id: RequestId) -> Scope {
    SCOPES.get(call).get(id.0 as usize).copied().unwrap_or(Scope::Process)
}

#[cold]
#[inline(never)]
fn invalid(handle: RequestHandle) -> Failure {
    if handle.id().is_none() {
        return Table::<Special>::invalid(handle);
    }
    let message = format!("the request {handle} has been completed or freed already");
    Failure::new(mpi_core::ErrorClass::Request, message)
}
