//! How requests complete, and how the application learns of it.

use super::receive::{Receive, Received};
use super::request::{Composite, Operation, Owner, Parent, Request, RequestId, Status, Wait};
use super::{P2p, Testimony, Upcall};
use crate::choice::Choice;
use crate::communicator::Context;
use fabric_trait::Fabric;

impl<F: Fabric> P2p<F> {
    pub(crate) fn start_composite(&mut self, composite: Composite) -> RequestId {
        self.requests.insert(Operation::Composite(composite), Owner::Application)
    }

    /// A request for what is done already. Under the checks it is one whose leak can be seen.
    #[inline(always)]
    pub fn start_complete(&mut self) -> RequestId {
        if self.observer.is_none() {
            return RequestId::DONE;
        }
        fabric_trait::hint::out_of_line(|| {
            self.requests.insert(Operation::Complete(Status::default()), Owner::Application)
        })
    }

    /// A request that only [`P2p::complete_external`] completes.
    pub fn start_external(&mut self) -> RequestId {
        self.start_composite(Composite::External)
    }

    /// Returns false if `id` is no incomplete request from [`P2p::start_external`].
    pub fn complete_external(&mut self, id: RequestId, status: Status) -> bool {
        let is_external =
            matches!(self.operation(id), Some(Operation::Composite(Composite::External)));
        if is_external {
            self.complete(id, status);
        }
        is_external
    }

    #[inline(always)]
    pub(crate) fn complete(&mut self, id: RequestId, status: Status) {
        let Some(request) = self.requests.get_mut(id) else { return };
        debug_assert!(!matches!(request.operation, Operation::Free(_)));
        match request.owner {
            Owner::Application => request.operation = Operation::Complete(status),
            owner => self.complete_unseen(id, owner, status),
        }
    }

    /// The same, with no call to drop a receive that owns nothing.
    #[inline(always)]
    pub(super) fn complete_receive(&mut self, id: RequestId, received: Received) {
        if let Some(Request { operation, owner: Owner::Application }) = self.requests.get_mut(id)
            && matches!(operation, Operation::Receive(Receive { buffer, fetch: None, .. }) if buffer.is_predefined())
        {
            return std::mem::forget(std::mem::replace(
                operation,
                Operation::Complete(received.into()),
            ));
        }
        self.complete(id, received.into());
    }

    /// Makes a request a part of `parent`, unless it is complete and so is taken.
    pub(crate) fn adopt(&mut self, id: RequestId, parent: Parent) -> Option<Status> {
        self.take(id).or_else(|| {
            self.requests.get_mut(id)?.owner = Owner::Parent(parent);
            None
        })
    }

    #[inline(never)]
    fn complete_unseen(&mut self, id: RequestId, owner: Owner, status: Status) {
        self.requests.remove(id);
        if let Owner::Parent(parent) = owner {
            self.upcalls.push_back(Upcall::PartComplete(parent, status));
        }
    }

    #[inline(always)]
    fn operation(&self, id: RequestId) -> Option<&Operation> {
        self.requests.get(id).map(|request| &request.operation)
    }

    /// Whether the application holds `id`: it was returned, and not yet taken or detached.
    #[inline]
    pub fn is_request(&self, id: RequestId) -> bool {
        self.requests.get(id).is_some_and(|request| {
            request.owner == Owner::Application && !matches!(request.operation, Operation::Free(_))
        })
    }

    #[inline(always)]
    pub fn is_complete(&self, id: RequestId) -> bool {
        self.status(id).is_some()
    }

    /// How a request ended, if it has, without freeing it.
    #[inline(always)]
    pub fn status(&self, id: RequestId) -> Option<&Status> {
        match self.operation(id)? {
            Operation::Complete(status) => Some(status),
            _ => None,
        }
    }

    /// Frees a request and returns how it ended, if it has.
    #[inline(always)]
    pub fn take(&mut self, id: RequestId) -> Option<Status> {
        if id == RequestId::DONE {
            return Some(Status::default());
        }
        self.requests.take(id).inspect(|_| self.end_uses(id))
    }

    /// As [`P2p::take`] for a caller that wants no status, if the request has ended well.
    #[inline(always)]
    pub fn free_if_well(&mut self, id: RequestId) -> bool {
        id == RequestId::DONE || self.requests.free_if_well(id).then(|| self.end_uses(id)).is_some()
    }

    /// Lets a request go on with nobody waiting for it.
    pub fn detach(&mut self, id: RequestId) {
        // The program will never ask about it, so nothing says when its buffer is free.
        self.observer.iter_mut().for_each(|observer| drop(observer.buffers.remove(id, |_| false)));
        self.testify(Testimony::Abandoned(id));
        if self.take(id).is_none()
            && let Some(request) = self.requests.get_mut(id)
        {
            request.owner = Owner::Detached;
        }
    }

    /// Whether it is a collective or a one-sided access that is still under way.
    pub fn is_collective_or_access(&self, id: RequestId) -> bool {
        let operation = self.requests.get(id).map(|request| &request.operation);
        matches!(
            operation,
            Some(Operation::Composite(Composite::Collective(_) | Composite::Access))
        )
    }

    /// Undoes [`P2p::detach`] for the sends and receives that still use the program's memory, in
    /// the contexts that are wanted.
    pub fn reclaim(&mut self, is_wanted: impl Fn(Context) -> bool) -> Vec<RequestId> {
        let context = |operation: &Operation| match operation {
            Operation::Send(send) if send.copy.is_none() => Some(send.outbound.envelope.context),
            Operation::Receive(receive) => Some(receive.pattern.context()),
            _ => None,
        };
        let detached = self.requests.iter().filter(|(_, request)| {
            request.owner == Owner::Detached && context(&request.operation).is_some_and(&is_wanted)
        });
        let ids: Vec<_> = detached.map(|(id, _)| id).collect();
        for &id in &ids {
            self.requests.get_mut(id).into_iter().for_each(|it| it.owner = Owner::Application);
        }
        ids
    }

    #[inline(always)]
    pub fn is_satisfied(&mut self, wait: Wait<'_>) -> bool {
        match wait {
            Wait::All(ids) => ids.iter().all(|&id| self.is_complete(id)),
            Wait::Any(ids) => ids.is_empty() || ids.iter().any(|&id| self.is_complete(id)),
            Wait::Probe(pattern) => self.probe(pattern).is_some(),
        }
    }

    /// The index of a complete request among `ids`: the first, unless a schedule says otherwise.
    pub fn pick_complete(&mut self, ids: &[RequestId]) -> Option<usize> {
        let first = ids.iter().position(|&id| self.is_complete(id))?;
        if self.observer.is_none() {
            return Some(first);
        }
        let complete: Vec<_> =
            (0..ids.len() as u32).filter(|&at| self.is_complete(ids[at as usize])).collect();
        let chosen =
            self.choose(Choice::Any { complete: &complete }).filter(|at| complete.contains(at));
        Some(chosen.map_or(first, |at| at as usize))
    }
}
