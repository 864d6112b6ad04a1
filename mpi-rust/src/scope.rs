//! Scopes, which tie operations that do not block to the buffers that they use.

use crate::element::Slice;
use crate::job::Job;
use crate::messages::{Outgoing, Wanted};
use crate::request::Ticket;
use crate::{Communicator, Element, Request, Result, Status};
use mpi_core::{RequestId, SendMode, Wait};
use mpi_runtime::Call;
use slab::Slab;
use std::cell::RefCell;
use std::marker::PhantomData;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

/// Holds operations that do not block. See [`Communicator::scope`].
pub struct Scope<'scope, 'env: 'scope> {
    pub(crate) ledger: Ledger<'env>,
    /// Neither lifetime may shrink, or a buffer could be borrowed for less than the scope lasts.
    scope: PhantomData<&'scope mut &'scope ()>,
    env: PhantomData<&'env mut &'env ()>,
}

/// The requests of a scope that nobody has waited for.
pub(crate) struct Ledger<'job> {
    pub job: &'job Job,
    pub open: RefCell<Slab<RequestId>>,
}

impl Communicator<'_> {
    /// Runs `body`, in which operations can be started on any communicator, and then waits for
    /// all of them. If `body` returns an error, they are cancelled first where that can be done.
    /// If it panics while any is under way, the job ends.
    ///
    /// The scope does the waiting, so a request may be dropped or forgotten. A buffer must
    /// outlive the scope:
    ///
    /// ```compile_fail,E0597
    /// fn rank(world: &keel::Communicator) -> keel::Result<()> {
    ///     world.scope(|scope| {
    ///         let mut short_lived = [0u8; 8];
    ///         std::mem::forget(world.start_receive(scope, &mut short_lived, 0, 0)?);
    ///         Ok(())
    ///     })
    /// }
    /// ```
    ///
    /// and only its request can give it back before the scope ends:
    ///
    /// ```compile_fail,E0506
    /// fn rank(world: &keel::Communicator, data: &mut [u8]) -> keel::Result<()> {
    ///     world.scope(|scope| {
    ///         std::mem::forget(world.start_send(scope, data, 0, 0)?);
    ///         data[0] = 1;
    ///         Ok(())
    ///     })
    /// }
    /// ```
    pub fn scope<'env, T>(
        &'env self,
        body: impl for<'scope> FnOnce(&'scope Scope<'scope, 'env>) -> Result<T>,
    ) -> Result<T> {
        let ledger = Ledger { job: self.job, open: RefCell::default() };
        let scope = Scope { ledger, scope: PhantomData, env: PhantomData };
        match catch_unwind(AssertUnwindSafe(|| body(&scope))) {
            Ok(result) => {
                let closed = scope.ledger.close(result.is_err());
                result.and_then(|value| closed.map(|()| value))
            }
            Err(panic) if scope.ledger.open.borrow().is_empty() => resume_unwind(panic),
            Err(panic) => self.job.on_panic(panic),
        }
    }

    /// `MPI_Isend`.
    #[inline]
    pub fn start_send<'scope, T: Element>(
        &self,
        scope: &'scope Scope<'scope, '_>,
        data: &'scope [T],
        dest: u32,
        tag: u32,
    ) -> Result<Request<'scope>> {
        self.start_sending(&scope.ledger, Slice::shared(data), dest, tag, SendMode::Standard)
    }

    /// `MPI_Issend`. It completes only once a receive has matched the message.
    #[inline]
    pub fn start_send_synchronous<'scope, T: Element>(
        &self,
        scope: &'scope Scope<'scope, '_>,
        data: &'scope [T],
        dest: u32,
        tag: u32,
    ) -> Result<Request<'scope>> {
        self.start_sending(&scope.ledger, Slice::shared(data), dest, tag, SendMode::Synchronous)
    }

    /// `MPI_Irecv`.
    #[inline]
    pub fn start_receive<'scope, T: Element>(
        &self,
        scope: &'scope Scope<'scope, '_>,
        buffer: &'scope mut [T],
        source: impl Into<Option<u32>>,
        tag: impl Into<Option<u32>>,
    ) -> Result<Request<'scope, T>> {
        let buffer = Slice::exclusive(buffer);
        let ticket = self.start_receiving(&scope.ledger, buffer, (source.into(), tag.into()))?;
        // SAFETY: the slice was borrowed for `'scope`, and only this operation uses it.
        Ok(unsafe { Request::holding(ticket, buffer) })
    }

    fn start_sending<'scope>(
        &self,
        ledger: &'scope Ledger<'_>,
        data: Slice,
        dest: u32,
        tag: u32,
        mode: SendMode,
    ) -> Result<Request<'scope>> {
        // SAFETY: rules 2 and 3 in `job.rs`.
        let Outgoing { dest, tag, buffer } = unsafe { self.outgoing(data, dest, tag) }?;
        let name = if mode == SendMode::Standard { "MPI_Isend" } else { "MPI_Issend" };
        self.start(ledger, name, |call| {
            Ok(call.start_send(&self.members, dest, tag, &buffer, mode))
        })
        .map(Request::plain)
    }

    fn start_receiving<'scope>(
        &self,
        ledger: &'scope Ledger<'_>,
        buffer: Slice,
        wanted: Wanted,
    ) -> Result<Ticket<'scope>> {
        let pattern = self.pattern(wanted)?;
        // SAFETY: rules 2 and 3 in `job.rs`.
        let buffer = unsafe { self.job.buffer(buffer) }?;
        self.start(ledger, "MPI_Irecv", |call| Ok(call.p2p.receive(pattern, &buffer)))
    }

    pub(crate) fn start<'scope>(
        &self,
        ledger: &'scope Ledger<'_>,
        name: &'static str,
        start: impl FnOnce(&mut Call<'_>) -> Result<RequestId>,
    ) -> Result<Ticket<'scope>> {
        assert!(std::ptr::eq(self.job, ledger.job), "the scope belongs to another job");
        self.job.call(name, |call| {
            let id = start(call)?;
            Ok(Ticket { ledger, id, entry: ledger.open.borrow_mut().insert(id) })
        })
    }
}

impl Ledger<'_> {
    /// Waits for every open request, and returns the first error among them.
    fn close(&self, cancel: bool) -> Result<()> {
        let open: Vec<_> = self.open.borrow_mut().drain().collect();
        if open.is_empty() {
            return Ok(());
        }
        self.job.call("MPI_Waitall", |call| {
            open.iter().filter(|_| cancel).for_each(|&id| call.p2p.cancel(id));
            call.wait(Wait::All(&open));
            let statuses = open.iter().map(|&id| Status::from_engine(call.wait_for(id)).map(drop));
            statuses.fold(Ok(()), Result::and)
        })
    }
}
