//! Operations that are under way.

use crate::element::Slice;
use crate::scope::Ledger;
use crate::{Result, Status};
use mpi_core::{RequestId, Wait};
use std::marker::PhantomData;
use std::ptr::{NonNull, slice_from_raw_parts_mut};

/// An operation that is under way, and that fills a buffer of `T` if it fills any. If nobody
/// waits for it, its scope does.
pub struct Request<'scope, T = ()> {
    ticket: Ticket<'scope>,
    buffer: *mut [T],
    borrow: PhantomData<&'scope mut [T]>,
}

/// One open entry in a ledger. Whoever takes the request from the engine closes the entry.
pub(crate) struct Ticket<'scope> {
    pub ledger: &'scope Ledger<'scope>,
    pub id: RequestId,
    pub entry: usize,
}

impl<'scope> Request<'scope> {
    pub(crate) fn plain(ticket: Ticket<'scope>) -> Self {
        let buffer = slice_from_raw_parts_mut(NonNull::dangling().as_ptr(), 0);
        Self { ticket, buffer, borrow: PhantomData }
    }
}

impl<'scope, T> Request<'scope, T> {
    /// # Safety
    /// `buffer` must come from a `&'scope mut [T]` that only the ticket's operation uses.
    pub(crate) unsafe fn holding(ticket: Ticket<'scope>, buffer: Slice) -> Self {
        let buffer = slice_from_raw_parts_mut(buffer.start.cast(), buffer.count);
        Self { ticket, buffer, borrow: PhantomData }
    }

    /// `MPI_Wait`.
    pub fn wait(self) -> Result<Status> {
        self.ticket.wait()
    }

    /// `MPI_Wait`, which also gives back the whole buffer, to be read or used again in the scope.
    pub fn wait_for_buffer(self) -> Result<(&'scope mut [T], Status)> {
        let status = self.ticket.wait()?;
        // SAFETY: the buffer was borrowed by this operation alone, and that is complete.
        Ok((unsafe { &mut *self.buffer }, status))
    }

    /// `MPI_Test`: makes progress, and says whether a wait would return at once. It never waits.
    pub fn test(&self) -> bool {
        self.ticket.test()
    }

    /// `MPI_Cancel`: takes back a send or receive unless it has been matched. It must still
    /// complete, and its [`Status`] says which happened. A collective cannot be cancelled.
    pub fn cancel(&self) {
        self.ticket.cancel();
    }

    /// Leaves the buffer borrowed until the scope ends, so that requests of all kinds can share a
    /// list.
    pub fn without_buffer(self) -> Request<'scope> {
        Request::plain(self.ticket)
    }

    /// `MPI_Waitany`: the index of a request that is complete, or `None` if there are no requests.
    pub fn wait_any(requests: &[Self]) -> Option<usize> {
        wait_any(&mut requests.iter().map(|request| &request.ticket))
    }
}

impl Ticket<'_> {
    pub fn wait(self) -> Result<Status> {
        let status = self.ledger.job.call("MPI_Wait", |call| call.wait_for(self.id));
        self.ledger.open.borrow_mut().remove(self.entry);
        Status::from_engine(status)
    }

    pub fn test(&self) -> bool {
        self.ledger.job.call("MPI_Test", |call| call.test(Wait::All(&[self.id])))
    }

    fn cancel(&self) {
        self.ledger.job.call("MPI_Cancel", |call| call.p2p.cancel(self.id));
    }
}

fn wait_any(tickets: &mut dyn Iterator<Item = &Ticket<'_>>) -> Option<usize> {
    let mut tickets = tickets.peekable();
    let job = tickets.peek()?.ledger.job;
    let of_this_job = |ticket: &Ticket<'_>| {
        assert!(std::ptr::eq(job, ticket.ledger.job), "the requests belong to different jobs");
        ticket.id
    };
    let ids: Vec<_> = tickets.map(of_this_job).collect();
    job.call("MPI_Waitany", |call| call.wait_for_any(&ids))
}

impl<T> std::fmt::Debug for Request<'_, T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Request").field(&self.ticket.id.0).finish()
    }
}
