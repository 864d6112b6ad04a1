//! Sends and receives that are checked once and started many times.

use crate::element::Slice;
use crate::messages::Outgoing;
use crate::request::Ticket;
use crate::scope::Ledger;
use crate::{Communicator, Element, Error, Result, Scope, Status};
use mpi_core::{Buffer, Pattern, SendMode};
use std::marker::PhantomData;

/// A persistent request. It holds its buffer until its scope ends, and lends it between starts.
///
/// ```
/// keel::Simulation::new(2).seeds(0..5).search(|world| {
///     let (other, mut mine, mut theirs) = (1 - world.rank(), [0], [0]);
///     world.scope(|scope| {
///         let mut send = world.persistent_send(scope, &mut mine, other, 0)?;
///         let mut receive = world.persistent_receive(scope, &mut theirs, other, 0)?;
///         for step in 0..3 {
///             send.buffer()?[0] = step;
///             receive.start().and(send.start())?;
///             send.wait().and(receive.wait())?;
///             assert_eq!(receive.buffer()?, [step]);
///         }
///         Ok(())
///     })
/// })?;
/// # Ok::<(), keel::Failure>(())
/// ```
///
/// What it lends must be given back before it starts:
///
/// ```compile_fail,E0499
/// fn step(request: &mut keel::Persistent<u8>) -> keel::Result<()> {
///     let lent = request.buffer()?;
///     request.start()?;
///     lent[0] = 1;
///     Ok(())
/// }
/// ```
pub struct Persistent<'scope, T> {
    ledger: &'scope Ledger<'scope>,
    communicator: Communicator<'scope>,
    operation: Operation,
    active: Option<Ticket<'scope>>,
    slice: Slice,
    borrow: PhantomData<&'scope mut [T]>,
}

enum Operation {
    Send(Outgoing),
    Receive(Pattern, Buffer),
}

impl Communicator<'_> {
    /// `MPI_Send_init`.
    pub fn persistent_send<'scope, T: Element>(
        &self,
        scope: &'scope Scope<'scope, '_>,
        data: &'scope mut [T],
        dest: u32,
        tag: u32,
    ) -> Result<Persistent<'scope, T>> {
        let slice = Slice::exclusive(data);
        // SAFETY: rules 2 and 3 in `job.rs`, and it is lent only while the request is inactive.
        let send = unsafe { self.outgoing(slice, dest, tag) }?;
        Ok(self.persistent(&scope.ledger, slice, Operation::Send(send)))
    }

    /// `MPI_Recv_init`.
    pub fn persistent_receive<'scope, T: Element>(
        &self,
        scope: &'scope Scope<'scope, '_>,
        buffer: &'scope mut [T],
        source: impl Into<Option<u32>>,
        tag: impl Into<Option<u32>>,
    ) -> Result<Persistent<'scope, T>> {
        let (slice, pattern) =
            (Slice::exclusive(buffer), self.pattern((source.into(), tag.into()))?);
        // SAFETY: as for a send.
        let room = unsafe { self.job.buffer(slice) }?;
        Ok(self.persistent(&scope.ledger, slice, Operation::Receive(pattern, room)))
    }

    fn persistent<'scope, T>(
        &self,
        ledger: &'scope Ledger<'_>,
        slice: Slice,
        operation: Operation,
    ) -> Persistent<'scope, T> {
        assert!(std::ptr::eq(self.job, ledger.job), "the scope belongs to another job");
        let communicator = Communicator::new(ledger.job, self.members.clone());
        Persistent { ledger, communicator, operation, active: None, slice, borrow: PhantomData }
    }
}

impl<T> Persistent<'_, T> {
    /// `MPI_Start`.
    pub fn start(&mut self) -> Result<()> {
        self.check_inactive()?;
        let members = &self.communicator.members;
        self.active = Some(self.communicator.start(self.ledger, "MPI_Start", |call| {
            Ok(match &self.operation {
                Operation::Send(Outgoing { dest, tag, buffer }) => {
                    call.start_send(members, *dest, *tag, buffer, SendMode::Standard)
                }
                Operation::Receive(pattern, room) => call.p2p.receive(*pattern, room),
            })
        })?);
        Ok(())
    }

    /// `MPI_Wait`.
    pub fn wait(&mut self) -> Result<Status> {
        let inactive = || Error::Argument("the persistent request has not been started".into());
        self.active.take().ok_or_else(inactive)?.wait()
    }

    /// `MPI_Test`: makes progress, and says whether a wait would return at once.
    pub fn test(&self) -> bool {
        self.active.as_ref().is_none_or(Ticket::test)
    }

    /// The buffer, unless the request has been started and not waited for.
    pub fn buffer(&mut self) -> Result<&mut [T]> {
        self.check_inactive()?;
        // SAFETY: it came from a `&'scope mut [T]`, and no start can come while it is lent.
        Ok(unsafe { std::slice::from_raw_parts_mut(self.slice.start.cast(), self.slice.count) })
    }

    fn check_inactive(&self) -> Result<()> {
        match self.active {
            Some(_) => Err(Error::Argument("the persistent request is still under way".into())),
            None => Ok(()),
        }
    }
}

impl<T> std::fmt::Debug for Persistent<'_, T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Persistent").field("is_active", &self.active.is_some()).finish()
    }
}
