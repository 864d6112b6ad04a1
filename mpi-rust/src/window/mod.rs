//! Windows, and the epochs in which they are accessed.
//!
//! Other ranks may write a window at any moment, so no reference into it is ever given out. A rank
//! reads and writes its own part as it does any other.

mod epoch;

pub use epoch::Epoch;

use crate::{Communicator, Element, Error, Result};
use mpi_core::{Group, Lock, RequestId, WindowId};
use mpi_runtime::{Call, WindowMemory};
use std::marker::PhantomData;

/// An array of `T` on each rank of a communicator, which all of them can read and write. See
/// [`Communicator::window`].
pub struct Window<'job, T> {
    communicator: Communicator<'job>,
    id: WindowId,
    element: PhantomData<fn(T) -> T>,
}

impl<'job> Communicator<'job> {
    /// `MPI_Win_allocate`: makes a window whose part here starts as a copy of `initial`, runs
    /// `body`, and frees the window. Every rank must call it. An error from `body` ends the job,
    /// since the others would wait for this rank.
    ///
    /// ```
    /// use keel::{Op, Simulation};
    ///
    /// Simulation::new(3).seeds(0..5).search(|world| {
    ///     world.window(&[0_u64], |counter| {
    ///         let ticket = counter.lock_shared(0, |epoch| epoch.fetch_and_op(1, 0, 0, &Op::SUM))?;
    ///         let mut tickets = [ticket];
    ///         world.all_reduce_in_place(&mut tickets, &Op::SUM)?;
    ///         assert_eq!(tickets, [0 + 1 + 2]);
    ///         Ok(())
    ///     })
    /// })?;
    /// # Ok::<(), keel::Failure>(())
    /// ```
    pub fn window<T: Element, R>(
        &self,
        initial: &[T],
        body: impl FnOnce(&Window<'job, T>) -> Result<R>,
    ) -> Result<R> {
        let (size, unit) = (size_of_val(initial), size_of::<T>().max(1));
        let made = self.job.call("MPI_Win_allocate", |call| {
            // SAFETY: no memory is given.
            let made =
                unsafe { call.create_window(&self.members, WindowMemory::Allocated, size, unit) }?;
            // SAFETY: the new part has `size` bytes, and no rank uses it before the fence.
            unsafe { std::ptr::copy_nonoverlapping(initial.as_ptr().cast(), made.base, size) };
            let filled = call.start_fence(made.id, false)?;
            call.finish(filled).and(Ok(made))
        });
        let made = made.map_err(Error::from_engine)?;
        let window = Window { communicator: self.clone(), id: made.id, element: PhantomData };
        let value = self.job.succeed(|| body(&window));
        let freed = self.job.call("MPI_Win_free", |call| {
            // SAFETY: it has been left, and `body` can have kept nothing of it.
            call.leave_window(&made).map(|()| unsafe { call.release_window(&made) })
        });
        freed.map(|()| value).map_err(Error::from_engine)
    }
}

/// A synchronisation call, by its name in MPI.
type Step<'a> = (&'static str, &'a dyn Fn(&mut Call<'_>) -> mpi_core::Result<RequestId>);

/// Each epoch ends, and its accesses are complete, before its method returns. If `body` panics,
/// the job ends.
impl<T: Element> Window<'_, T> {
    /// An epoch between two `MPI_Win_fence`. Every rank must call it. An error from `body` ends the
    /// job, since the others would wait for this rank.
    pub fn fence<'env, R>(
        &'env self,
        body: impl for<'epoch> FnOnce(&'epoch Epoch<'epoch, 'env, T>) -> Result<R>,
    ) -> Result<R> {
        let open: Step = ("MPI_Win_fence", &|call| call.start_fence(self.id, true));
        let close: Step = ("MPI_Win_fence", &|call| call.start_fence(self.id, false));
        let job = self.communicator.job;
        self.between(open, close, || Ok(job.succeed(|| body(&Epoch::new(self, None)))))
    }

    /// `MPI_Win_lock`: an epoch in which no other rank has `rank`'s part locked.
    pub fn lock<'env, R>(
        &'env self,
        rank: u32,
        body: impl for<'epoch> FnOnce(&'epoch Epoch<'epoch, 'env, T>) -> Result<R>,
    ) -> Result<R> {
        self.locked(rank, Lock::Exclusive, || body(&Epoch::new(self, Some(rank))))
    }

    /// The same with `MPI_LOCK_SHARED`, which only keeps [`Window::lock`] out.
    pub fn lock_shared<'env, R>(
        &'env self,
        rank: u32,
        body: impl for<'epoch> FnOnce(&'epoch Epoch<'epoch, 'env, T>) -> Result<R>,
    ) -> Result<R> {
        self.locked(rank, Lock::Shared, || body(&Epoch::new(self, Some(rank))))
    }

    /// `MPI_Win_lock_all`: a shared lock on every rank's part.
    pub fn lock_all<'env, R>(
        &'env self,
        body: impl for<'epoch> FnOnce(&'epoch Epoch<'epoch, 'env, T>) -> Result<R>,
    ) -> Result<R> {
        let open: Step = ("MPI_Win_lock_all", &|call| call.rma().lock_all(self.id, false));
        let close: Step = ("MPI_Win_unlock_all", &|call| call.rma().unlock_all(self.id));
        self.between(open, close, || body(&Epoch::new(self, None)))
    }

    /// `MPI_Win_start` and `MPI_Win_complete`: an epoch at `targets`, which each expose their part.
    pub fn access<'env, R>(
        &'env self,
        targets: &[u32],
        body: impl for<'epoch> FnOnce(&'epoch Epoch<'epoch, 'env, T>) -> Result<R>,
    ) -> Result<R> {
        let targets: Group = self.communicator.group_of(targets)?;
        let open: Step = ("MPI_Win_start", &|call| call.start_epoch(self.id, &targets));
        let close: Step = ("MPI_Win_complete", &|call| call.rma().complete_epoch(self.id));
        self.between(open, close, || body(&Epoch::new(self, None)))
    }

    /// `MPI_Win_post` and `MPI_Win_wait`: runs `body`, and returns once each of `origins` has had
    /// its [`Window::access`] to this rank's part.
    pub fn expose<R>(&self, origins: &[u32], body: impl FnOnce() -> Result<R>) -> Result<R> {
        let origins = self.communicator.group_of(origins)?;
        let post =
            |call: &mut Call<'_>| call.rma().post(self.id, &origins).and(Ok(RequestId::DONE));
        let wait = |call: &mut Call<'_>| {
            let exposure = call.rma().exposure(self.id)?;
            let ended = call.finish(exposure);
            call.rma().end_exposure(self.id);
            ended.and(Ok(RequestId::DONE))
        };
        self.between(("MPI_Win_post", &post), ("MPI_Win_wait", &wait), body)
    }

    /// Copies from this rank's own part, under a shared lock.
    pub fn read(&self, buffer: &mut [T], at: usize) -> Result<()> {
        let me = self.communicator.rank();
        self.lock_shared(me, |epoch| epoch.get(buffer, me, at))
    }

    /// Copies to this rank's own part, under its lock.
    pub fn write(&self, data: &[T], at: usize) -> Result<()> {
        let me = self.communicator.rank();
        self.lock(me, |epoch| epoch.put(data, me, at))
    }

    fn locked<R>(&self, rank: u32, lock: Lock, body: impl FnOnce() -> Result<R>) -> Result<R> {
        let rank = self.communicator.check_rank(rank)?;
        let open: Step = ("MPI_Win_lock", &|call| call.rma().lock(self.id, rank, lock));
        let close: Step = ("MPI_Win_unlock", &|call| call.rma().unlock(self.id, rank));
        self.between(open, close, body)
    }

    /// Rule 4 in `job.rs`.
    fn between<R>(&self, open: Step, close: Step, body: impl FnOnce() -> Result<R>) -> Result<R> {
        self.synchronise(open)?;
        let result = self.communicator.job.guard(body);
        self.communicator.job.succeed(|| self.synchronise(close));
        result
    }

    fn synchronise(&self, (name, start): Step) -> Result<()> {
        let ended = self
            .communicator
            .job
            .call(name, |call| start(call).and_then(|request| call.finish_synchronising(request)));
        ended.map_err(Error::from_engine)
    }
}

impl<T> std::fmt::Debug for Window<'_, T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Window").field(&self.communicator).finish()
    }
}
