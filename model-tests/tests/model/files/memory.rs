//! A file system of one file, in memory, that holds its users to the rules of NFS if it is asked to.

use mpi_io::{Caching, Descriptor, FileSystem, Lock, Mode};
use std::io::{Error, ErrorKind, Result};
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard};

const ENOSPC: i32 = 28;

#[derive(Default)]
pub struct Contents {
    pub bytes: Vec<u8>,
    /// Each write, with the rank that made it.
    pub writes: Vec<(u32, Range<usize>)>,
    /// No byte can be written from here on.
    pub room: Option<usize>,
    /// How often a lock was in the way.
    pub conflicts: u32,
    locks: Vec<(u32, Range<usize>, Lock)>,
}

/// As one rank sees it.
#[derive(Clone)]
pub struct Memory {
    pub rank: u32,
    pub caching: Caching,
    contents: Arc<Mutex<Contents>>,
}

impl Memory {
    pub fn new(caching: Caching) -> Self {
        Self { rank: 0, caching, contents: Arc::default() }
    }

    pub fn contents(&self) -> MutexGuard<'_, Contents> {
        self.contents.lock().unwrap()
    }

    fn access(&self, range: Range<usize>, lock: Lock) -> MutexGuard<'_, Contents> {
        let contents = self.contents();
        let covers = |(rank, held, kind): &(u32, Range<usize>, Lock)| {
            (*rank, *kind) == (self.rank, lock)
                && held.start <= range.start
                && range.end <= held.end
        };
        let is_allowed = self.caching != Caching::Incoherent || contents.locks.iter().any(covers);
        assert!(is_allowed, "rank {} has no {lock:?} lock on {range:?}", self.rank);
        contents
    }
}

impl FileSystem for Memory {
    fn open(&self, _: &Path, _: Mode) -> Result<Box<dyn Descriptor>> {
        Ok(Box::new(self.clone()))
    }

    fn delete(&self, _: &Path) -> Result<()> {
        Err(ErrorKind::PermissionDenied.into())
    }
}

impl Descriptor for Memory {
    /// It is often short.
    fn read_at(&self, room: &mut [u8], offset: usize) -> Result<usize> {
        let contents = self.access(offset..offset + room.len(), Lock::Shared);
        let rest = contents.bytes.get(offset..).unwrap_or_default();
        let len = room.len().min(rest.len()).min(1000);
        room[..len].copy_from_slice(&rest[..len]);
        Ok(len)
    }

    fn write_at(&self, bytes: &[u8], offset: usize) -> Result<usize> {
        let mut contents = self.access(offset..offset + bytes.len(), Lock::Exclusive);
        let end = (offset + bytes.len()).min(contents.room.unwrap_or(usize::MAX));
        if end <= offset {
            return Err(Error::from_raw_os_error(ENOSPC));
        }
        let len = contents.bytes.len().max(end);
        contents.bytes.resize(len, 0);
        contents.bytes[offset..end].copy_from_slice(&bytes[..end - offset]);
        contents.writes.push((self.rank, offset..end));
        Ok(end - offset)
    }

    fn size(&self) -> Result<usize> {
        Ok(self.contents().bytes.len())
    }

    fn set_size(&self, size: usize) -> Result<()> {
        self.contents().bytes.resize(size, 0);
        Ok(())
    }

    fn allocate(&self, _: usize) -> Result<()> {
        Err(ErrorKind::Unsupported.into())
    }

    fn sync(&self) -> Result<()> {
        Ok(())
    }

    fn try_lock(&self, range: Range<usize>, lock: Lock) -> Result<bool> {
        let mut contents = self.contents();
        contents.locks.retain(|(rank, ..)| *rank != self.rank);
        let excludes = |(_, held, kind): &(u32, Range<usize>, Lock)| {
            held.start < range.end
                && range.start < held.end
                && [lock, *kind].contains(&Lock::Exclusive)
        };
        let is_free = lock == Lock::Released || !contents.locks.iter().any(excludes);
        contents.conflicts += u32::from(!is_free);
        contents
            .locks
            .extend((is_free && lock != Lock::Released).then_some((self.rank, range, lock)));
        Ok(is_free)
    }

    fn caching(&self) -> Caching {
        self.caching
    }

    fn block_size(&self) -> usize {
        64
    }
}
