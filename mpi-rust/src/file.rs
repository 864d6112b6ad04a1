//! Files that a communicator's ranks read and write together.

use crate::element::Slice;
use crate::request::Ticket;
use crate::{Communicator, Element, Error, Request, Result, Scope};
use mpi_core::{Datatype, Order, Recipe, Subarray};
use mpi_io::{Access, Displacement, Mode, Position, Posix, Representation, ViewSpecification, Way};
use mpi_runtime::Process;
use std::marker::PhantomData;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

/// How [`Communicator::open`] opens a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Open {
    Read,
    /// For reading and writing. It must exist.
    Update,
    /// The same, but it is made if it is missing, and keeps its contents if not.
    Create,
    /// The same, but it must not exist.
    CreateNew,
}

/// Which of a file's elements a rank sees.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum View<'a> {
    All,
    /// The first `block` of every `stride`.
    Blocks {
        block: usize,
        stride: usize,
    },
    /// A box within an array of `sizes`, whose last index runs fastest.
    Subarray {
        sizes: &'a [usize],
        subsizes: &'a [usize],
        starts: &'a [usize],
    },
}

/// An open file, seen as elements of `T`. Offsets count those of the rank's view.
///
/// Calls that end in `_all`, and those that change the file as a whole, are collective. A read
/// returns how many elements there were. End with [`File::close`]: dropping a file tells no other
/// rank, and hears of no write that the file system fails late.
pub struct File<'job, T> {
    comm: Communicator<'job>,
    core: mpi_io::File,
    element: PhantomData<T>,
}

impl<'job> Communicator<'job> {
    /// `MPI_File_open`, with a view of all of the file's elements.
    pub fn open<T: Element>(&self, path: impl AsRef<Path>, how: Open) -> Result<File<'job, T>> {
        let (system, path) = Posix::resolve(path.as_ref().as_os_str().as_bytes());
        let mode = Mode {
            reads: true,
            writes: how != Open::Read,
            creates: matches!(how, Open::Create | Open::CreateNew),
            is_exclusive: how == Open::CreateNew,
            ..Mode::default()
        };
        let core = self.on_file("MPI_File_open", |process| {
            mpi_io::File::open(process, &self.members, Arc::new(system), path, mode, &[])
        })?;
        let mut file = File { comm: self.clone(), core, element: PhantomData };
        file.set_view(0, View::All).and(Ok(file))
    }

    fn on_file<R>(
        &self,
        name: &'static str,
        work: impl FnOnce(&Process) -> mpi_core::Result<R>,
    ) -> Result<R> {
        self.job
            .call(name, |call| call.unlocked(|| work(&self.job.process)))
            .map_err(Error::from_engine)
    }
}

/// No datatype or offset has so large a number, so one that does not fit is refused as too large.
fn signed(number: impl TryInto<i64>) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}

impl View<'_> {
    fn filetype(self, old: Datatype) -> mpi_core::Result<Datatype> {
        match self {
            Self::All => Ok(old),
            Self::Blocks { block, stride } => {
                let extent = signed(stride).saturating_mul(old.extent() as i64);
                let old = Datatype::new(Recipe::Contiguous { count: signed(block), old })?;
                Datatype::new(Recipe::Resized { lower_bound: 0, extent, old })
            }
            Self::Subarray { sizes, subsizes, starts } => {
                let [sizes, subsizes, starts] =
                    [sizes, subsizes, starts].map(|it| it.iter().copied().map(signed).collect());
                Datatype::new(Recipe::Subarray {
                    array: Subarray { sizes, subsizes, starts, order: Order::C },
                    old,
                })
            }
        }
    }
}

impl<T: Element> File<'_, T> {
    /// `MPI_File_set_view`, from the byte `displacement` on. An element's padding is not stored.
    pub fn set_view(&mut self, displacement: u64, view: View<'_>) -> Result<()> {
        let etype = Datatype::new(Recipe::Contiguous {
            count: signed(T::SHAPE.size),
            old: mpi_core::Basic::Byte.into(),
        });
        let given = etype.and_then(|etype| {
            let displacement = Displacement::Bytes(signed(displacement));
            let (filetype, representation) =
                (view.filetype(etype.clone())?, Representation::Native);
            Ok(ViewSpecification { displacement, etype, filetype, representation })
        });
        self.comm.on_file("MPI_File_set_view", |process| self.core.set_view(process, given, &[]))
    }

    /// `MPI_File_set_info`, for hints such as `cb_nodes`.
    pub fn set_hints(&mut self, hints: &[(&str, &str)]) -> Result<()> {
        let hints: Vec<_> = hints.iter().map(|&(key, value)| (key.into(), value.into())).collect();
        self.comm.on_file("MPI_File_set_info", |process| self.core.set_hints(process, &hints))
    }

    /// `MPI_File_get_size`, in bytes.
    pub fn size(&self) -> Result<u64> {
        let name = "MPI_File_get_size";
        self.comm.on_file(name, |process| self.core.size(process, name)).map(|size| size as u64)
    }

    /// `MPI_File_set_size`, in bytes.
    pub fn set_size(&self, size: u64) -> Result<()> {
        self.comm.on_file("MPI_File_set_size", |process| self.core.set_size(process, signed(size)))
    }

    /// `MPI_File_set_atomicity`.
    pub fn set_atomic(&mut self, is_atomic: bool) -> Result<()> {
        self.comm
            .on_file("MPI_File_set_atomicity", |process| self.core.set_atomic(process, is_atomic))
    }

    /// `MPI_File_sync`. Afterwards every rank reads what any has written.
    pub fn sync(&self) -> Result<()> {
        self.comm.on_file("MPI_File_sync", |process| self.core.sync(process))
    }

    /// `MPI_File_close`.
    pub fn close(self) -> Result<()> {
        // SAFETY: this is the only handle.
        self.comm.on_file("MPI_File_close", |process| unsafe { self.core.close(process) })
    }

    /// `MPI_File_read_at`.
    pub fn read_at(&self, offset: u64, buffer: &mut [T]) -> Result<usize> {
        self.blocking(("MPI_File_read_at", Way::Read, false), at(offset), Slice::exclusive(buffer))
    }

    /// `MPI_File_read_at_all`.
    pub fn read_at_all(&self, offset: u64, buffer: &mut [T]) -> Result<usize> {
        self.blocking(
            ("MPI_File_read_at_all", Way::Read, true),
            at(offset),
            Slice::exclusive(buffer),
        )
    }

    /// `MPI_File_read_shared`: the next elements that no rank has read or written so.
    pub fn read_shared(&self, buffer: &mut [T]) -> Result<usize> {
        self.blocking(
            ("MPI_File_read_shared", Way::Read, false),
            Position::Shared,
            Slice::exclusive(buffer),
        )
    }

    /// `MPI_File_read_ordered`: the same for all ranks, in their order.
    pub fn read_ordered(&self, buffer: &mut [T]) -> Result<usize> {
        self.blocking(
            ("MPI_File_read_ordered", Way::Read, true),
            Position::Shared,
            Slice::exclusive(buffer),
        )
    }

    /// `MPI_File_write_at`.
    pub fn write_at(&self, offset: u64, data: &[T]) -> Result<()> {
        self.blocking(("MPI_File_write_at", Way::Write, false), at(offset), Slice::shared(data))
            .map(drop)
    }

    /// `MPI_File_write_at_all`.
    pub fn write_at_all(&self, offset: u64, data: &[T]) -> Result<()> {
        self.blocking(("MPI_File_write_at_all", Way::Write, true), at(offset), Slice::shared(data))
            .map(drop)
    }

    /// `MPI_File_write_shared`: after all that any rank has read or written so.
    pub fn write_shared(&self, data: &[T]) -> Result<()> {
        self.blocking(
            ("MPI_File_write_shared", Way::Write, false),
            Position::Shared,
            Slice::shared(data),
        )
        .map(drop)
    }

    /// `MPI_File_write_ordered`: the same for all ranks, in their order.
    pub fn write_ordered(&self, data: &[T]) -> Result<()> {
        self.blocking(
            ("MPI_File_write_ordered", Way::Write, true),
            Position::Shared,
            Slice::shared(data),
        )
        .map(drop)
    }

    /// `MPI_File_iread_at_all`.
    pub fn start_read_at_all<'scope>(
        &self,
        scope: &'scope Scope<'scope, '_>,
        offset: u64,
        buffer: &'scope mut [T],
    ) -> Result<Request<'scope, T>> {
        let buffer = Slice::exclusive(buffer);
        let ticket =
            self.start(scope, ("MPI_File_iread_at_all", Way::Read, true), offset, buffer)?;
        // SAFETY: the slice was borrowed for `'scope`, and only this operation uses it.
        Ok(unsafe { Request::holding(ticket, buffer) })
    }

    /// `MPI_File_iwrite_at_all`.
    pub fn start_write_at_all<'scope>(
        &self,
        scope: &'scope Scope<'scope, '_>,
        offset: u64,
        data: &'scope [T],
    ) -> Result<Request<'scope>> {
        self.start(scope, ("MPI_File_iwrite_at_all", Way::Write, true), offset, Slice::shared(data))
            .map(Request::plain)
    }

    /// # Safety
    /// As for `Job::buffer`.
    unsafe fn access(
        &self,
        (call, way, is_collective): How,
        position: Position,
        data: Slice,
    ) -> Result<Access> {
        // SAFETY: as the caller promised.
        let data = unsafe { self.comm.job.buffer(data) }?;
        Ok(Access { call, way, position, is_collective, data, conversion: None })
    }

    fn blocking(&self, how: How, position: Position, data: Slice) -> Result<usize> {
        // SAFETY: rules 1 and 3 in `job.rs`.
        let access = unsafe { self.access(how, position, data) }?;
        let len = self.comm.on_file(how.0, |process| self.core.access(process, access))?;
        Ok(len / T::SHAPE.size.max(1))
    }

    fn start<'scope>(
        &self,
        scope: &'scope Scope<'scope, '_>,
        how: How,
        offset: u64,
        data: Slice,
    ) -> Result<Ticket<'scope>> {
        // SAFETY: rules 2 and 3 in `job.rs`.
        let access = unsafe { self.access(how, at(offset), data) }?;
        let start = || self.core.start(&self.comm.job.process, access).map(|(_, request)| request);
        self.comm
            .start(&scope.ledger, how.0, |call| call.unlocked(start).map_err(Error::from_engine))
    }
}

/// A call's name, its way, and whether it is collective.
type How = (&'static str, Way, bool);

fn at(offset: u64) -> Position {
    Position::Explicit(signed(offset))
}
