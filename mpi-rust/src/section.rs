//! Parts of a slice that travel without being copied out, such as a column or a face of a grid.

use crate::element::Slice;
use crate::messages::check_tag;
use crate::{Communicator, Element, Error, Request, Result, Scope, Status};
use mpi_core::{Buffer, Datatype, Recipe, SendMode};
use std::marker::PhantomData;
use std::ops::Range;

/// Which elements of a slice a message is made of. No element is in it twice.
///
/// ```
/// use keel::{Section, Simulation};
///
/// Simulation::new(2).seeds(0..5).search(|world| {
///     let (mut grid, other) = ([world.rank(); 3 * 4], 1 - world.rank());
///     let edge = Section::subarray(&[3, 4], &[0..3, 2..3])?;
///     let ghost = Section::subarray(&[3, 4], &[0..3, 3..4])?;
///     world.exchange_sections(&mut grid, &edge, other, &ghost, other, 0)?;
///     assert_eq!(grid[4..8], [world.rank(), world.rank(), world.rank(), other]);
///     Ok(())
/// })?;
/// # Ok::<(), keel::Failure>(())
/// ```
#[derive(Clone, Debug)]
pub struct Section<T> {
    runs: Runs,
    datatype: Datatype,
    element: PhantomData<fn(T) -> T>,
}

/// Runs of `block` elements, in ascending order, from `first` up to `end`.
#[derive(Clone, Debug)]
struct Runs {
    first: usize,
    block: usize,
    /// The count and stride of each level of repetition, from the innermost.
    levels: Vec<(usize, usize)>,
    end: usize,
}

impl Runs {
    fn new(first: usize, block: usize, levels: Vec<(usize, usize)>) -> Option<Self> {
        if block == 0 || levels.iter().any(|&(count, _)| count == 0) {
            return Some(Self { first: 0, block: 0, levels: vec![(0, 0)], end: 0 });
        }
        let widen = |end: usize, &(count, stride): &(usize, usize)| {
            end.checked_add((count - 1).checked_mul(stride)?)
        };
        let end = levels.iter().try_fold(first.checked_add(block)?, widen)?;
        Some(Self { first, block, levels, end })
    }

    fn iter(&self) -> impl Iterator<Item = Range<usize>> {
        (0..self.levels.iter().map(|&(count, _)| count).product()).map(|number: usize| {
            let step = |(start, left), &(count, stride): &(usize, usize)| {
                (start + left % count * stride, left / count)
            };
            let (start, _) = self.levels.iter().fold((self.first, number), step);
            start..start + self.block
        })
    }

    /// The first element that is in both.
    fn overlap(&self, other: &Self) -> Option<usize> {
        let mut theirs = other.iter().peekable();
        self.iter().find_map(|run| {
            while theirs.next_if(|it| it.end <= run.start).is_some() {}
            theirs.peek().filter(|it| it.start < run.end).map(|it| it.start.max(run.start))
        })
    }
}

impl<T: Element> Section<T> {
    /// `MPI_Type_vector`: `count` blocks of `block` elements. The first starts at `first`, and
    /// each other `stride` elements after the one before.
    pub fn strided(first: usize, count: usize, block: usize, stride: usize) -> Result<Self> {
        if count > 1 && stride < block {
            let message = format!("blocks of {block} elements overlap at a stride of {stride}");
            return Err(Error::Argument(message));
        }
        Self::new(Runs::new(first, block, vec![(count, stride)]))
    }

    /// `MPI_Type_create_subarray`: a range of each dimension of an array of `sizes`, whose last
    /// dimension varies fastest.
    pub fn subarray(sizes: &[usize], ranges: &[Range<usize>]) -> Result<Self> {
        let fits =
            |(&size, range): (_, &Range<usize>)| range.start <= range.end && range.end <= size;
        if sizes.is_empty() || sizes.len() != ranges.len() || !sizes.iter().zip(ranges).all(fits) {
            return Err(Error::Argument(format!("{ranges:?} is no part of an array of {sizes:?}")));
        }
        let runs = || {
            let (mut first, mut stride, mut levels) = (0, 1_usize, Vec::new());
            for (&size, range) in sizes.iter().zip(ranges).rev() {
                levels.push((range.len(), stride));
                first = usize::checked_add(first, range.start.checked_mul(stride)?)?;
                stride = stride.checked_mul(size)?;
            }
            Runs::new(first, levels.remove(0).0, levels)
        };
        Self::new(runs())
    }

    fn new(runs: Option<Runs>) -> Result<Self> {
        let fits = |runs: &Runs| std::alloc::Layout::array::<T>(runs.end).is_ok();
        let too_large = || Error::Count("no slice is as long as the section".into());
        let runs = runs.filter(fits).ok_or_else(too_large)?;
        let repeat = |old, &(count, stride): &(usize, usize)| {
            let stride = if count > 1 { (stride * size_of::<T>()) as i64 } else { 0 };
            Datatype::new(Recipe::Hvector { count: count as i64, block: 1, stride, old })
        };
        let datatype = (T::SHAPE.datatype())
            .and_then(|old| Datatype::new(Recipe::Contiguous { count: runs.block as i64, old }))
            .and_then(|block| runs.levels.iter().try_fold(block, repeat));
        Ok(Self { datatype: datatype.map_err(Error::from_engine)?, runs, element: PhantomData })
    }

    /// # Safety
    /// As for `Job::buffer`, and it must be a slice of `T`.
    unsafe fn of(&self, slice: Slice) -> Result<Buffer> {
        let Runs { first, end, .. } = self.runs;
        if end > slice.count {
            let message = format!("the section needs {end} elements, but has {}", slice.count);
            return Err(Error::Count(message));
        }
        // SAFETY: every run lies in the slice, and the caller promises the rest.
        Ok(unsafe { Buffer::typed(slice.start.add(first * size_of::<T>()), 1, &self.datatype) })
    }
}

/// A section's message is that of its elements in a row, so the other end may use a plain slice.
impl Communicator<'_> {
    /// `MPI_Send` of a section of `data`.
    pub fn send_section<T: Element>(
        &self,
        data: &[T],
        section: &Section<T>,
        dest: u32,
        tag: u32,
    ) -> Result<()> {
        let (dest, tag) = (self.check_rank(dest)?, check_tag(tag)?);
        // SAFETY: rules 1 and 3 in `job.rs`.
        let data = unsafe { section.of(Slice::shared(data)) }?;
        let sent = self.job.call("MPI_Send", |call| {
            call.blocking_send(&self.members, dest, tag, &data, SendMode::Standard)
        });
        sent.map_err(Error::from_engine)
    }

    /// `MPI_Recv` into a section of `buffer`.
    pub fn receive_section<T: Element>(
        &self,
        buffer: &mut [T],
        section: &Section<T>,
        source: impl Into<Option<u32>>,
        tag: impl Into<Option<u32>>,
    ) -> Result<Status> {
        // SAFETY: rules 1 and 3 in `job.rs`.
        let room = unsafe { section.of(Slice::exclusive(buffer)) }?;
        self.receive_into(&room, (source.into(), tag.into()))
    }

    /// `MPI_Sendrecv` between two sections of one slice, which must not overlap.
    pub fn exchange_sections<T: Element>(
        &self,
        data: &mut [T],
        sent: &Section<T>,
        dest: u32,
        received: &Section<T>,
        source: impl Into<Option<u32>>,
        tag: u32,
    ) -> Result<Status> {
        let slice = Slice::exclusive(data);
        // SAFETY: rules 1 and 3 in `job.rs`. Neither is used unless they lie apart.
        let buffers = unsafe { [sent.of(slice)?, received.of(slice)?] };
        if let Some(at) = sent.runs.overlap(&received.runs) {
            return Err(Error::Argument(format!("element {at} is both sent and received")));
        }
        self.exchange_buffers(buffers, dest, source.into(), tag)
    }

    /// `MPI_Isend` of a section of `data`.
    pub fn start_send_section<'scope, T: Element>(
        &self,
        scope: &'scope Scope<'scope, '_>,
        data: &'scope [T],
        section: &Section<T>,
        dest: u32,
        tag: u32,
    ) -> Result<Request<'scope>> {
        let (dest, tag) = (self.check_rank(dest)?, check_tag(tag)?);
        // SAFETY: rules 2 and 3 in `job.rs`.
        let data = unsafe { section.of(Slice::shared(data)) }?;
        let ticket = self.start(&scope.ledger, "MPI_Isend", |call| {
            Ok(call.start_send(&self.members, dest, tag, &data, SendMode::Standard))
        });
        ticket.map(Request::plain)
    }

    /// `MPI_Irecv` into a section of `buffer`.
    pub fn start_receive_section<'scope, T: Element>(
        &self,
        scope: &'scope Scope<'scope, '_>,
        buffer: &'scope mut [T],
        section: &Section<T>,
        source: impl Into<Option<u32>>,
        tag: impl Into<Option<u32>>,
    ) -> Result<Request<'scope, T>> {
        let (slice, pattern) =
            (Slice::exclusive(buffer), self.pattern((source.into(), tag.into()))?);
        // SAFETY: rules 2 and 3 in `job.rs`.
        let room = unsafe { section.of(slice) }?;
        let ticket =
            self.start(&scope.ledger, "MPI_Irecv", |call| Ok(call.p2p.receive(pattern, &room)))?;
        // SAFETY: the slice was borrowed for `'scope`, and only this operation uses it.
        Ok(unsafe { Request::holding(ticket, slice) })
    }
}
