//! An open file, and the calls that move no data (MPI 4.1, sections 14.2, 14.3 and 14.6).
//!
//! Each collective call ends alike on every rank: if it fails on one, it fails on all.

use crate::disk::{Disk, LIMIT, Visit, failure, name_of};
use crate::hints::{self, Hints};
use crate::pointers::SharedPointer;
use crate::script::Meeting;
use crate::view::View;
use crate::{Caching, Descriptor, Displacement, FileSystem, Lock, Mode, ViewSpecification};
use mpi_core::{CollectiveKind, Communicator, Datatype, ErrorClass, Result};
use mpi_runtime::{Mutex, Process};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

type Pairs = [(Vec<u8>, Vec<u8>)];

/// One rank's handle on a file that a communicator's ranks have opened together.
pub struct File {
    /// The file's own.
    pub(crate) comm: Arc<Communicator>,
    pub(crate) disk: Arc<Disk>,
    pub(crate) mode: Mode,
    /// All ranks, in the order in which they become aggregators. Each collective access that is
    /// under way holds a reference.
    pub(crate) aggregators: Arc<[u32]>,
    pub(crate) shared: SharedPointer,
    pub(crate) state: Mutex<State>,
}

pub(crate) struct State {
    pub view: Arc<View>,
    /// The individual file pointer.
    pub position: usize,
    /// Unless some rank has, the shared file pointer is at 0.
    pub has_moved_shared: bool,
    pub hints: Hints,
    is_atomic: bool,
    is_closed: bool,
    /// What closing is to delete.
    doomed: Option<(Arc<dyn FileSystem>, PathBuf)>,
}

pub fn delete(
    process: &Process,
    call: &'static str,
    system: &dyn FileSystem,
    path: &Path,
) -> Result<()> {
    drop(process.enter(call));
    let name = name_of(path);
    let deleted = process.in_file_system(call, &name, || system.delete(path));
    deleted.map_err(|error| failure(process, "delete", &name, &error))
}

impl File {
    pub fn open(
        process: &Process,
        comm: &Communicator,
        system: Arc<dyn FileSystem>,
        path: &Path,
        mode: Mode,
        hints: &Pairs,
    ) -> Result<Self> {
        let (call, name) = ("MPI_File_open", name_of(path));
        if comm.is_inter() {
            bail!(Comm, "a file needs an intra-communicator");
        }
        let mut engine = process.enter(call);
        let (comm, request) = engine.collectives().duplicate_for_file(comm);
        engine.finish(request)?;
        comm.set_name(format!("the file {name}"));
        let ((aggregators, hosts), is_observed) =
            (engine.collectives().ranks_across_hosts(&comm), engine.p2p.is_observed());
        drop(engine);

        let meeting = Meeting { process, call, kind: CollectiveKind::OpenFile, comm: &comm };
        meeting.require_same("the mode", mode.check().and(Ok(mode.word())))?;
        let mut disk = None;
        let mut open = |open: &dyn Fn() -> io::Result<Box<dyn Descriptor>>| -> Result<()> {
            let opened = process.in_file_system(call, &name, open);
            let descriptor = opened.map_err(|error| failure(process, "open", &name, &error))?;
            disk = Some(Disk::new(descriptor, name.clone(), process, is_observed));
            Ok(())
        };
        meeting.by_first_rank(|| open(&|| system.open(path, mode)).and(Ok([])))?;
        let opened =
            if comm.rank() == 0 { Ok(()) } else { open(&|| open_again(&*system, path, mode)) };
        let facts = opened.and_then(|()| {
            let disk = disk.as_ref().expect("it has been opened");
            let is_wanted = mode.appends && comm.rank() == 0;
            let end =
                if is_wanted { disk.attend(call, |visit| visit.size(any_lock(mode)))? } else { 0 };
            let [a, b, c, d] = hints::parse(hints);
            let is_local = disk.descriptor.caching() == Caching::Local;
            Ok([end, if is_local { 0 } else { disk.descriptor.block_size() }, a, b, c, d])
        });
        let [position, block_size, given @ ..] = meeting.agree(facts)?;

        let state = State {
            view: Arc::default(),
            position,
            has_moved_shared: position > 0,
            hints: Hints::new(comm.size() as usize, hosts, block_size).with(given),
            is_atomic: false,
            is_closed: false,
            // The program may change its folder meanwhile.
            doomed: mode
                .deletes_on_close
                .then(|| (system, std::path::absolute(path).unwrap_or(path.into()))),
        };
        let shared = SharedPointer::new(&mut process.enter(call), &comm, position)?;
        let disk = Arc::new(disk.expect("every rank has opened it"));
        Ok(Self {
            comm,
            disk,
            mode,
            aggregators: aggregators.into(),
            shared,
            state: Mutex::new(state),
        })
    }

    /// After an error the file is still open, and the next attempt does not repeat what failed.
    ///
    /// # Safety
    /// No other thread may be in a call on the file.
    pub unsafe fn close(&self, process: &Process) -> Result<()> {
        let call = "MPI_File_close";
        self.require_open()?;
        let meeting = self.meeting(process, call, CollectiveKind::CloseFile);
        let finish = || {
            if Arc::strong_count(&self.aggregators) > 1 {
                bail!(FileInUse, "a collective access to the file has not been completed");
            } else if self.disk.descriptor.caching() != Caching::Local
                && !self.mode.deletes_on_close
            {
                self.disk.attend(call, |visit| visit.sync())?;
            }
            Ok([])
        };
        meeting.agree(finish())?;
        let doomed = self.state.held().doomed.take();
        if let Some((system, path)) = doomed {
            // Ranks that have each opened it by themselves all delete it.
            meeting.by_first_rank(|| match delete(process, call, &*system, &path) {
                Err(error) if error.class != ErrorClass::NoSuchFile => Err(error),
                _ => Ok([]),
            })?;
        }
        // SAFETY: no other thread uses it now, and later calls find the file closed.
        unsafe { self.shared.close(&mut process.enter(call)) }?;
        self.state.held().is_closed = true;
        Ok(())
    }

    pub(crate) fn meeting<'a>(
        &'a self,
        process: &'a Process,
        call: &'static str,
        kind: CollectiveKind,
    ) -> Meeting<'a> {
        Meeting { process, call, kind, comm: &self.comm }
    }

    pub(crate) fn require_open(&self) -> Result<()> {
        if self.state.held().is_closed {
            bail!(File, "the file has been closed");
        }
        Ok(())
    }

    pub(crate) fn require_random_access(&self) -> Result<()> {
        if self.mode.is_sequential {
            bail!(
                UnsupportedOperation,
                "MPI_MODE_SEQUENTIAL allows only accesses at the shared file pointer"
            );
        }
        Ok(())
    }

    pub fn communicator(&self) -> &Communicator {
        &self.comm
    }

    pub fn size(&self, process: &Process, call: &'static str) -> Result<usize> {
        drop(process.enter(call));
        self.disk.attend(call, |visit| visit.size(any_lock(self.mode)))
    }

    pub fn set_size(&self, process: &Process, size: i64) -> Result<()> {
        let meeting = self.meeting(process, "MPI_File_set_size", CollectiveKind::SetFileSize);
        self.resize(&meeting, size, |visit, size| visit.set_size(size))
    }

    pub fn preallocate(&self, process: &Process, size: i64) -> Result<()> {
        let meeting = self.meeting(process, "MPI_File_preallocate", CollectiveKind::Preallocate);
        self.resize(
            &meeting,
            size,
            |visit, size| if size > 0 { visit.allocate(size) } else { Ok(()) },
        )
    }

    fn resize(
        &self,
        meeting: &Meeting,
        size: i64,
        work: fn(&Visit, usize) -> Result<()>,
    ) -> Result<()> {
        let check = || {
            if size < 0 {
                bail!(Arg, "the size {size} is negative");
            } else if !self.mode.writes {
                bail!(ReadOnly, "the file is open only for reading");
            }
            self.require_random_access().and(Ok(size as usize))
        };
        let size = meeting.require_same("the size", check())?;
        meeting
            .by_first_rank(|| self.disk.attend(meeting.call, |visit| work(visit, size)).and(Ok([])))
            .map(drop)
    }

    /// It returns once every rank's writes are on the device.
    pub fn sync(&self, process: &Process) -> Result<()> {
        let meeting = self.meeting(process, "MPI_File_sync", CollectiveKind::SyncFile);
        meeting.agree(self.disk.attend(meeting.call, |visit| visit.sync()).and(Ok([]))).map(drop)
    }

    pub fn is_atomic(&self) -> bool {
        self.state.held().is_atomic
    }

    pub fn set_atomic(&self, process: &Process, is_atomic: bool) -> Result<()> {
        let meeting = self.meeting(process, "MPI_File_set_atomicity", CollectiveKind::SetAtomicity);
        // A file system that has no locks says so now, and not at every access.
        let probe =
            |visit: &Visit| visit.guarded(LIMIT - 1..LIMIT, any_lock(self.mode), true, || Ok(()));
        let probed = if is_atomic && self.comm.rank() == 0 {
            self.disk.attend(meeting.call, probe)
        } else {
            Ok(())
        };
        meeting.require_same("the flag", probed.and(Ok(is_atomic.into())))?;
        self.state.held().is_atomic = is_atomic;
        Ok(())
    }

    /// Those that are in use.
    pub fn hints(&self) -> Vec<(Vec<u8>, Vec<u8>)> {
        self.state.held().hints.pairs()
    }

    /// Where ranks differ, the highest value counts.
    pub fn set_hints(&self, process: &Process, hints: &Pairs) -> Result<()> {
        let meeting = self.meeting(process, "MPI_File_set_info", CollectiveKind::SetFileInfo);
        let given = meeting.agree(Ok(hints::parse(hints)))?;
        let mut state = self.state.held();
        state.hints = state.hints.with(given);
        Ok(())
    }

    pub(crate) fn view(&self) -> Arc<View> {
        self.state.held().view.clone()
    }

    /// A rank whose arguments are wrong gives its error, so that the others hear of it.
    pub fn set_view(
        &self,
        process: &Process,
        given: Result<ViewSpecification>,
        hints: &Pairs,
    ) -> Result<()> {
        let call = "MPI_File_set_view";
        let meeting = self.meeting(process, call, CollectiveKind::SetView);
        let checked = given.and_then(|given| {
            let displacement = match given.displacement {
                Displacement::Bytes(bytes @ ..0) => {
                    bail!(Arg, "the displacement {bytes} is negative")
                }
                Displacement::Bytes(bytes) => Some(bytes as usize),
                Displacement::Current if self.mode.is_sequential => None,
                Displacement::Current => {
                    bail!(Arg, "MPI_DISPLACEMENT_CURRENT needs MPI_MODE_SEQUENTIAL")
                }
            };
            Ok((View::new(given, self.mode.writes)?, displacement))
        });
        let (has_moved, [a, b, c, d]) = (self.state.held().has_moved_shared, hints::parse(hints));
        let own = checked.as_ref().map(|_| [has_moved.into(), a, b, c, d]).map_err(Clone::clone);
        let [has_moved, given @ ..] = meeting.agree(own)?;
        let (mut view, displacement) = checked?;
        let rewind = || {
            let position = self.advance_shared(process, call, 0)?;
            self.set_shared(process, call, 0).and(Ok([position]))
        };
        let [shared] = if has_moved > 0 { meeting.by_first_rank(rewind)? } else { [0] };
        let mut state = self.state.held();
        view.displacement = displacement.unwrap_or_else(|| state.view.offset_of(shared).min(LIMIT));
        (state.view, state.position, state.has_moved_shared) = (Arc::new(view), 0, false);
        state.hints = state.hints.with(given);
        Ok(())
    }

    pub fn displacement(&self) -> usize {
        self.view().displacement
    }

    pub fn extent_in_file(&self, datatype: &Datatype) -> Result<isize> {
        Ok(self.view().representation.in_file(datatype)?.extent())
    }
}

impl Drop for File {
    fn drop(&mut self) {
        self.shared.end(self.state.held().is_closed);
    }
}

/// Opens what the first rank has opened. An NFS client may remember that there was no such file,
/// but asks its server when told to create one exclusively.
fn open_again(system: &dyn FileSystem, path: &Path, mode: Mode) -> io::Result<Box<dyn Descriptor>> {
    let open = |creates, is_exclusive| system.open(path, Mode { creates, is_exclusive, ..mode });
    match open(false, false) {
        Err(error) if error.kind() == ErrorKind::NotFound && mode.creates => {}
        opened => return opened,
    }
    match open(true, true) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => open(true, false),
        Err(error) => Err(error),
        Ok(_) => {
            system.delete(path)?;
            Err(io::Error::other("the first rank's file is not there: the folder must be shared"))
        }
    }
}

/// A lock that a file of this mode can have.
fn any_lock(mode: Mode) -> Lock {
    if mode.reads { Lock::Shared } else { Lock::Exclusive }
}
