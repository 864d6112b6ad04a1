//! One rank's calls to the file system: whole reads and writes, locks, and errors in MPI's terms.

use crate::{Caching, Descriptor, Lock};
use mpi_core::report::Report;
use mpi_core::{Error, ErrorClass, Result};
use mpi_runtime::{Mutex, Process};
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, Weak};
use std::time::Duration;

/// No file has a byte at this offset.
pub(crate) const LIMIT: usize = i64::MAX as usize;
/// So much of a long path's end is shown, which leaves room for the cause in an error's string.
const LONGEST_NAME: usize = 200;
const FIRST_PAUSE: Duration = Duration::from_micros(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(10);
const ZEROS: usize = 1 << 20;

pub(crate) struct Disk {
    pub descriptor: Box<dyn Descriptor>,
    pub name: Arc<str>,
    /// Weak, because the process's engine holds the accesses that are under way.
    process: Weak<Process>,
    /// A schedule has a say in how writes go.
    is_observed: bool,
    /// A thread has the descriptor's locks, which do not keep the threads of a rank apart.
    is_locked: AtomicBool,
    is_dirty: AtomicBool,
    has_warned: AtomicBool,
    /// Kept from access to access, since fresh pages cost more than the copy into them.
    spare: Mutex<Vec<u8>>,
}

/// A thread's stay in the file system, on behalf of one MPI call.
pub(crate) struct Visit<'a> {
    pub disk: &'a Disk,
    process: &'a Process,
    call: &'static str,
}

/// A path as errors and reports show it.
pub(crate) fn name_of(path: &Path) -> Arc<str> {
    let name = path.to_string_lossy();
    let cut = (name.len().saturating_sub(LONGEST_NAME)..).find(|&at| name.is_char_boundary(at));
    cut.filter(|&at| at > 0)
        .map_or_else(|| name.as_ref().into(), |at| format!("...{}", &name[at..]).into())
}

/// The error of a rank that cannot do `deed` to a file.
pub(crate) fn failure(process: &Process, deed: &str, name: &str, error: &io::Error) -> Error {
    let class = match error.raw_os_error().unwrap_or(0) {
        libc::ENOENT => ErrorClass::NoSuchFile,
        libc::EEXIST => ErrorClass::FileExists,
        libc::EACCES | libc::EPERM => ErrorClass::Access,
        libc::EROFS => ErrorClass::ReadOnly,
        libc::ENOSPC | libc::EFBIG => ErrorClass::NoSpace,
        libc::EDQUOT => ErrorClass::Quota,
        libc::EBUSY | libc::ETXTBSY => ErrorClass::FileInUse,
        libc::ENAMETOOLONG | libc::ENOTDIR | libc::EISDIR | libc::ELOOP => ErrorClass::BadFile,
        0 if error.kind() == ErrorKind::InvalidInput => ErrorClass::BadFile,
        _ => ErrorClass::Io,
    };
    let (rank, host) = (process.rank(), process.host().name());
    Error::new(class, format!("rank {rank} on {host} cannot {deed} {name}: {error}"))
}

impl Disk {
    pub fn new(
        descriptor: Box<dyn Descriptor>,
        name: Arc<str>,
        process: &Process,
        is_observed: bool,
    ) -> Self {
        let (is_locked, is_dirty, has_warned, spare) = Default::default();
        let process = process.downgrade();
        Self { descriptor, name, process, is_observed, is_locked, is_dirty, has_warned, spare }
    }

    pub fn process(&self) -> Result<Arc<Process>> {
        self.process
            .upgrade()
            .ok_or_else(|| Error::new(ErrorClass::File, "the file has outlived MPI"))
    }

    pub fn attend<T>(
        &self,
        call: &'static str,
        work: impl FnOnce(&Visit) -> Result<T>,
    ) -> Result<T> {
        let process = &*self.process()?;
        process.in_file_system(call, &self.name, || work(&Visit { disk: self, process, call }))
    }

    /// Memory of at least `len` bytes, with any contents.
    pub fn take_buffer(&self, len: usize) -> Vec<u8> {
        let spare = std::mem::take(&mut *self.spare.held());
        if spare.len() >= len { spare } else { vec![0; len] }
    }

    pub fn keep_buffer(&self, buffer: Vec<u8>) {
        let mut spare = self.spare.held();
        if buffer.len() > spare.len() {
            *spare = buffer;
        }
    }
}

impl Visit<'_> {
    fn failure(&self, deed: &str, error: &io::Error) -> Error {
        failure(self.process, deed, &self.disk.name, error)
    }

    /// Errors on files return by default, and many programs never look at them.
    fn loss(&self, deed: &str, error: &io::Error) -> Error {
        let error = self.failure(deed, error);
        if !self.disk.has_warned.swap(true, Relaxed) {
            let warning = Report::warning(format!("{} failed: {error}", self.call));
            self.process.host().report(&warning.advice("The file may lack some of its data."));
        }
        error
    }

    /// Runs `work` on bytes within `range`, under `lock` if the access is to be atomic or the file
    /// system needs it. An NFS client forgets its cache as it takes a lock, writes back as it gives
    /// one up, and between the two does not widen a write to whole pages (see nfs(5)).
    pub fn guarded<T>(
        &self,
        range: Range<usize>,
        lock: Lock,
        is_atomic: bool,
        work: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let Disk { descriptor, is_locked, .. } = self.disk;
        if range.is_empty() || !is_atomic && descriptor.caching() != Caching::Incoherent {
            return work();
        }
        self.retry(lock, || Ok(!is_locked.swap(true, Acquire)))?;
        let outcome =
            self.retry(lock, || descriptor.try_lock(range.clone(), lock)).and_then(|()| {
                let outcome = work();
                let released =
                    self.retry(lock, || descriptor.try_lock(range.clone(), Lock::Released));
                outcome.and_then(|value| released.and(Ok(value)))
            });
        is_locked.store(false, Release);
        outcome
    }

    /// It goes on for as long as the lock is another's, and meanwhile stall reports name the rank.
    fn retry(&self, lock: Lock, try_lock: impl Fn() -> io::Result<bool>) -> Result<()> {
        let mut pause = FIRST_PAUSE;
        let deed = "take the lock that atomic mode or NFS needs (see the mount options) on";
        let fail = if lock == Lock::Exclusive { Self::loss } else { Self::failure };
        while !try_lock().map_err(|error| fail(self, deed, &error))? {
            self.process.stay_away(pause);
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
        Ok(())
    }

    /// Returns how much was read, which is all unless the file ends first.
    pub fn read(&self, room: &mut [u8], offset: usize) -> Result<usize> {
        let mut done = 0;
        while done < room.len() {
            match self.disk.descriptor.read_at(&mut room[done..], offset + done) {
                Ok(0) => break,
                Ok(len) => done += len,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(self.failure("read", &error)),
            }
        }
        Ok(done)
    }

    /// What a short write leaves is written next, which either succeeds or tells the cause.
    pub fn write(&self, bytes: &[u8], offset: usize) -> Result<()> {
        self.disk.is_dirty.store(true, Relaxed);
        let mut done = 0;
        while done < bytes.len() {
            match self.write_some(&bytes[done..], offset + done) {
                Ok(0) => return Err(self.loss("write to", &ErrorKind::WriteZero.into())),
                Ok(len) => done += len,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(self.loss("write to", &error)),
            }
        }
        Ok(())
    }

    fn write_some(&self, mut bytes: &[u8], offset: usize) -> io::Result<usize> {
        match self.disk.is_observed.then(|| self.process.choose_for_write(self.call)).flatten() {
            None => {}
            Some(0) => return Err(io::Error::from_raw_os_error(libc::ENOSPC)),
            Some(1) => bytes = &bytes[..bytes.len().div_ceil(2)],
            Some(micros) => self.process.stay_away(Duration::from_micros(micros.into())),
        }
        self.disk.descriptor.write_at(bytes, offset)
    }

    /// `lock` must be one that the file's mode allows.
    pub fn size(&self, lock: Lock) -> Result<usize> {
        let size =
            || self.disk.descriptor.size().map_err(|it| self.failure("find the size of", &it));
        // Any lock makes an NFS client ask again, and this one is in nobody's way.
        self.guarded(LIMIT - 1..LIMIT, lock, false, size)
    }

    pub fn set_size(&self, size: usize) -> Result<()> {
        self.disk.is_dirty.store(true, Relaxed);
        self.disk.descriptor.set_size(size).map_err(|error| self.loss("set the size of", &error))
    }

    /// Where room cannot be reserved, zeros are written after the file's end.
    pub fn allocate(&self, size: usize) -> Result<()> {
        self.disk.is_dirty.store(true, Relaxed);
        match self.disk.descriptor.allocate(size) {
            Err(error) if error.kind() == ErrorKind::Unsupported => {}
            outcome => return outcome.map_err(|error| self.loss("allocate room for", &error)),
        }
        let (end, zeros) = (self.size(Lock::Exclusive)?, vec![0; ZEROS]);
        self.guarded(end..size, Lock::Exclusive, false, || {
            (end..size)
                .step_by(ZEROS)
                .try_for_each(|at| self.write(&zeros[..ZEROS.min(size - at)], at))
        })
    }

    pub fn sync(&self) -> Result<()> {
        if !self.disk.is_dirty.swap(false, Relaxed) {
            return Ok(());
        }
        self.disk.descriptor.sync().map_err(|error| self.loss("sync", &error))
    }
}
