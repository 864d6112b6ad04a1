//! Requests that are more than one operation of the engine's.

use super::generalised::Callbacks;
use super::partitioned::Partitioned;
use crate::abi::*;
use crate::datatype::Staged;
use crate::error::{Result, Scope, fail};
use crate::handle::{Object, Table};
use crate::point_to_point::buffered::Flush;
use crate::status::Statuses;
use mpi_core::{ErrorClass, RequestId};
use mpi_runtime::Call;
use std::cell::Cell;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

pub(super) const INACTIVE: u32 = u32::MAX;

pub(super) static TABLE: Table<Special> = Table::new();

pub(super) struct Special {
    pub scope: Scope,
    pub kind: Kind,
    /// The operation whose status is the request's. It changes only while the engine is held.
    active: AtomicU32,
    pub staged: OnceLock<Vec<Staged>>,
}

type Starter = dyn Fn(&mut Call) -> Result<RequestId> + Send + Sync;

pub(super) enum Kind {
    Persistent(Box<Starter>),
    /// A receive that also waits for this send.
    Exchange(RequestId),
    Generalised(Callbacks),
    Partitioned(Partitioned),
    /// It waits for sends that it does not own.
    Flush(Flush),
    /// A non-blocking collective that is special only for its array sections.
    Staged,
}

impl Object for Special {
    type Handle = RequestHandle;
    const NOUN: &str = "request";
    const CLASS: ErrorClass = ErrorClass::Request;
}

/// An inactive request that calls `start` each time it is started.
pub fn persistent(
    scope: Scope,
    start: impl Fn(&mut Call) -> Result<RequestId> + Send + Sync + 'static,
) -> Result<RequestHandle> {
    Special::create(scope, Kind::Persistent(Box::new(start)), RequestId(INACTIVE))
}

pub fn exchange(scope: Scope, send: RequestId, receive: RequestId) -> Result<RequestHandle> {
    Special::create(scope, Kind::Exchange(send), receive)
}

pub fn flush(scope: Scope, flush: Flush) -> Result<RequestHandle> {
    Special::create(scope, Kind::Flush(flush), RequestId::DONE)
}

impl Special {
    pub fn create(scope: Scope, kind: Kind, active: RequestId) -> Result<RequestHandle> {
        // Any other that is left is active, which is an error of its own.
        let may_leak = active.0 == INACTIVE;
        let made = TABLE.insert(Self {
            scope,
            kind,
            active: AtomicU32::new(active.0),
            staged: OnceLock::new(),
        })?;
        Ok(if may_leak { made } else { TABLE.disown(made) })
    }

    pub fn active(&self) -> Option<RequestId> {
        Some(RequestId(self.active.load(Relaxed))).filter(|id| id.0 != INACTIVE)
    }

    pub fn parts(&self) -> impl Iterator<Item = RequestId> {
        let sends = match &self.kind {
            Kind::Exchange(send) => std::slice::from_ref(send),
            Kind::Flush(flush) => &flush.ids,
            _ => &[],
        };
        self.active().into_iter().chain(sends.iter().copied())
    }

    pub fn awaited(&self, call: &Call) -> Option<RequestId> {
        self.parts().find(|&id| !call.p2p.is_complete(id)).or(self.active())
    }

    pub fn is_persistent(&self) -> bool {
        matches!(self.kind, Kind::Persistent(_) | Kind::Partitioned(_))
    }

    pub fn owns_parts(&self) -> bool {
        !matches!(self.kind, Kind::Flush(_))
    }

    pub fn is_completed_by_program(&self, call: &Call) -> bool {
        matches!(self.kind, Kind::Generalised(_)) && self.parts().all(|id| call.p2p.is_complete(id))
    }

    pub fn start(&self, call: &mut Call) -> Result {
        let started = match &self.kind {
            Kind::Persistent(start) if self.active().is_none() => {
                self.staged().for_each(Staged::copy_in);
                start(call).inspect(|_| self.staged().for_each(Staged::lend))
            }
            Kind::Partitioned(it) if self.active().is_none() => it.start(call),
            _ if self.is_persistent() => fail!(Request, "the request is still active"),
            _ => fail!(Request, "the request is not persistent"),
        };
        self.active.store(started.map_err(|failure| failure.within(self.scope))?.0, Relaxed);
        Ok(())
    }
}

/// Ends a request that is not pending.
pub(super) fn finish(call: &mut Call, handle: &Cell<RequestHandle>, status: Statuses) -> Result {
    let special = TABLE.get(handle.get())?;
    let (scope, Some(id)) = (special.scope, special.active()) else {
        status.set_empty();
        return Ok(());
    };
    let ended = call.p2p.take(id).unwrap_or_default();
    special.active.store(INACTIVE, Relaxed);
    special.staged().for_each(Staged::copy_out);
    if !special.is_persistent() {
        match &TABLE.remove(handle.replace(MPI_REQUEST_NULL))?.kind {
            Kind::Generalised(callbacks) => return call.unlocked(|| callbacks.finish(status)),
            Kind::Exchange(send) => drop(call.p2p.take(*send)),
            Kind::Persistent(_) | Kind::Partitioned(_) | Kind::Flush(_) | Kind::Staged => {}
        }
    }
    status.deliver(ended).map_err(|failure| failure.within(scope))
}
