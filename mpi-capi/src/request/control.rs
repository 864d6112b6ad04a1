//! Cancelling a request, and letting it go.

use super::awaiting::claim_all;
use super::special::{self, Kind};
use super::{Request, invalid, scope_of};
use crate::abi::*;
use crate::error::{Failure, Result, Scope, fail};
use crate::state::{enter, process};
use crate::{checks, session};
use mpi_runtime::Engine;
use std::cell::Cell;

#[inline]
fn check_abandoning(handle: RequestHandle) {
    checks::misuse::abandoned(|| {
        let scope = |engine: &mut Engine| {
            let special = special::TABLE.find(handle);
            let id = special.map_or(handle.id(), |special| special.active())?;
            let scope = special.map_or_else(|| scope_of(engine, id), |special| special.scope);
            engine.p2p.is_collective_or_access(id).then_some(scope)
        };
        process().peek(scope).flatten()
    });
}

pub fn request_free(handle: &Cell<RequestHandle>) -> Result {
    check_abandoning(handle.get());
    let mut call = enter("MPI_Request_free");
    claim_all(&mut call, std::slice::from_ref(handle), drop)?;
    let request = Request::new(&call, handle.get())?;
    let is_pending = request.is_pending(&call);
    let scope = match request {
        Request::Engine(id) if is_pending => scope_of(&mut call, id),
        Request::Special(special) => {
            if let Kind::Partitioned(partitioned) = &special.kind {
                partitioned.free(&mut call).map_err(|failure| failure.within(special.scope))?;
            }
            special.scope
        }
        _ => Scope::Process,
    };
    if let (true, Scope::Comm(comm)) = (is_pending, scope) {
        session::note_freed_request(comm);
    }
    let handle = handle.replace(MPI_REQUEST_NULL);
    match request {
        Request::Null => return Err(invalid(handle)),
        Request::Engine(id) => call.detach(id),
        Request::Special(special) => {
            if let Kind::Generalised(callbacks) = &special.kind
                && is_pending
            {
                callbacks.abandon();
                return Ok(());
            }
            special.parts().filter(|_| special.owns_parts()).for_each(|id| call.detach(id));
            let special = special::TABLE.remove(handle)?;
            drop(call);
            if let Kind::Generalised(callbacks) = &special.kind {
                callbacks.free()?;
            }
        }
    }
    Ok(())
}

pub fn cancel(handle: &Cell<RequestHandle>) -> Result {
    check_abandoning(handle.get());
    let mut call = enter("MPI_Cancel");
    let request = Request::new(&call, handle.get())?;
    match request {
        Request::Null => return Err(invalid(handle.get())),
        Request::Engine(id) => call.p2p.cancel(id),
        Request::Special(special) => {
            if let Kind::Generalised(callbacks) = &special.kind {
                let is_complete = !request.is_pending(&call);
                return call.unlocked(|| callbacks.cancel(is_complete));
            }
            if matches!(special.kind, Kind::Partitioned(_)) && special.active().is_some() {
                return fail!(Request, "a partitioned request cannot be cancelled")
                    .map_err(|failure: Failure| failure.within(special.scope));
            }
            // Of an exchange only the receive is taken back, since its status is the one seen.
            special.active().into_iter().for_each(|id| call.p2p.cancel(id));
        }
    }
    Ok(())
}
