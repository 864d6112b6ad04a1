//! Puts, gets and atomics. Each names a rank, and the element of its part at which it starts.

use super::Window;
use crate::element::Slice;
use crate::{Element, Error, Integer, Number, Op, Result};
use mpi_core::{Access, Buffer, Operation, Target};
use std::marker::PhantomData;
use std::slice::{from_mut, from_ref};

/// The time in which a [`Window`] may be accessed.
///
/// A call whose name begins with `start_` borrows its buffer until the epoch ends:
///
/// ```compile_fail,E0597
/// fn step(window: &keel::Window<u8>) -> keel::Result<()> {
///     window.fence(|epoch| {
///         let mut short_lived = [0; 8];
///         epoch.start_get(&mut short_lived, 0, 0)
///     })
/// }
/// ```
///
/// The others return once their buffer is free. Either way, what is written is sure to be at the
/// target only after the epoch or [`Epoch::flush`].
#[derive(Debug)]
pub struct Epoch<'epoch, 'env: 'epoch, T> {
    window: &'env Window<'env, T>,
    /// The one rank whose accesses its end completes, unless that is all.
    only: Option<u32>,
    /// Neither lifetime may shrink, as for a scope.
    lifetimes: PhantomData<(&'epoch mut &'epoch (), &'env mut &'env ())>,
}

impl<'epoch, 'env, T: Element> Epoch<'epoch, 'env, T> {
    pub(super) fn new(window: &'env Window<'env, T>, only: Option<u32>) -> Self {
        Self { window, only, lifetimes: PhantomData }
    }

    /// `MPI_Put`.
    pub fn start_put(&self, data: &'epoch [T], rank: u32, at: usize) -> Result<()> {
        // SAFETY: rule 4 in `job.rs`.
        let access = Access::Put(unsafe { self.buffer(Slice::shared(data)) }?);
        self.issue("MPI_Put", &access, (rank, at, data.len()), false)
    }

    /// `MPI_Get`.
    pub fn start_get(&self, buffer: &'epoch mut [T], rank: u32, at: usize) -> Result<()> {
        let slice = Slice::exclusive(buffer);
        // SAFETY: rule 4 in `job.rs`.
        let access = Access::Get(unsafe { self.buffer(slice) }?);
        self.issue("MPI_Get", &access, (rank, at, slice.count), false)
    }

    /// `MPI_Rput`, and a wait.
    pub fn put(&self, data: &[T], rank: u32, at: usize) -> Result<()> {
        // SAFETY: rules 1 and 3 in `job.rs`.
        let access = Access::Put(unsafe { self.buffer(Slice::shared(data)) }?);
        self.issue("MPI_Rput", &access, (rank, at, data.len()), true)
    }

    /// `MPI_Rget`, and a wait.
    pub fn get(&self, buffer: &mut [T], rank: u32, at: usize) -> Result<()> {
        let slice = Slice::exclusive(buffer);
        // SAFETY: rules 1 and 3 in `job.rs`.
        let access = Access::Get(unsafe { self.buffer(slice) }?);
        self.issue("MPI_Rget", &access, (rank, at, slice.count), true)
    }

    /// `MPI_Win_flush_all`: completes the accesses so far. It needs a lock.
    pub fn flush(&self) -> Result<()> {
        let id = self.window.id;
        self.window
            .synchronise(("MPI_Win_flush_all", &|call| call.rma().flush_window(id, None, false)))
    }

    /// # Safety
    /// As for `Job::buffer`.
    unsafe fn buffer(&self, slice: Slice) -> Result<Buffer> {
        // SAFETY: the caller's promise is passed on.
        unsafe { self.window.communicator.job.buffer(slice) }
    }

    fn issue(
        &self,
        name: &'static str,
        access: &Access,
        (rank, at, count): (u32, usize, usize),
        waits: bool,
    ) -> Result<()> {
        let Window { communicator, id, .. } = self.window;
        let (rank, datatype) =
            (communicator.check_rank(rank)?, &communicator.job.datatype(T::SHAPE)?);
        if let Some(locked) = self.only.filter(|&locked| locked != rank) {
            return Err(Error::Argument(format!(
                "this epoch has locked rank {locked}, not {rank}"
            )));
        }
        let target =
            Target { rank, displacement: at.try_into().unwrap_or(i64::MAX), count, datatype };
        let issued = communicator.job.call(name, |call| {
            call.rma().prepare_access(*id, rank).and_then(|room| call.finish(room))?;
            let request = call.rma().access(*id, target, access, waits)?;
            // A program may read a flag in a loop, so even an access that is over serves others.
            if waits { call.finish_synchronising(request) } else { Ok(()) }
        });
        issued.map_err(Error::from_engine)
    }
}

/// These are atomic for each element, and take only the predefined operations.
impl<'epoch, T: Number> Epoch<'epoch, '_, T> {
    /// `MPI_Accumulate`.
    pub fn start_accumulate(
        &self,
        data: &'epoch [T],
        rank: u32,
        at: usize,
        op: &Op<T>,
    ) -> Result<()> {
        // SAFETY: rule 4 in `job.rs`.
        let buffer = unsafe { self.buffer(Slice::shared(data)) }?;
        let access = Access::Accumulate { data: buffer, operation: predefined(op)?, result: None };
        self.issue("MPI_Accumulate", &access, (rank, at, data.len()), false)
    }

    /// `MPI_Fetch_and_op`: returns what the element was before.
    pub fn fetch_and_op(&self, value: T, rank: u32, at: usize, op: &Op<T>) -> Result<T> {
        self.fetch(value, rank, at, predefined(op)?)
    }

    /// The same with `MPI_REPLACE`.
    pub fn swap(&self, value: T, rank: u32, at: usize) -> Result<T> {
        self.fetch(value, rank, at, Operation::Replace)
    }

    fn fetch(&self, value: T, rank: u32, at: usize, operation: Operation) -> Result<T> {
        let mut before = value;
        let slices = [Slice::shared(from_ref(&value)), Slice::exclusive(from_mut(&mut before))];
        // SAFETY: rules 1 and 3 in `job.rs`.
        let [data, result] = slices.map(|slice| unsafe { self.buffer(slice) });
        let access = Access::Accumulate { data: data?, operation, result: Some(result?) };
        self.issue("MPI_Fetch_and_op", &access, (rank, at, 1), true).map(|()| before)
    }
}

impl<T: Integer> Epoch<'_, '_, T> {
    /// `MPI_Compare_and_swap`: writes `value` if the element is `expected`, and returns what it was.
    pub fn compare_and_swap(&self, expected: T, value: T, rank: u32, at: usize) -> Result<T> {
        let mut before = value;
        let [new, old] = [&value, &expected].map(|it| Slice::shared(from_ref(it)));
        let slices = [new, old, Slice::exclusive(from_mut(&mut before))];
        // SAFETY: rules 1 and 3 in `job.rs`.
        let [data, compare, result] = slices.map(|slice| unsafe { self.buffer(slice) });
        let access = Access::CompareAndSwap { data: data?, compare: compare?, result: result? };
        self.issue("MPI_Compare_and_swap", &access, (rank, at, 1), true).map(|()| before)
    }
}

fn predefined<T>(op: &Op<T>) -> Result<Operation> {
    match op.erased {
        mpi_core::Op::Predefined(operation) => Ok(operation),
        _ => Err(Error::Argument("a window takes only the predefined operations".into())),
    }
}
