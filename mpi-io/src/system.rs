//! What MPI-IO asks of a file system.

use crate::Mode;
use std::io::Result;
use std::ops::Range;
use std::path::Path;

pub trait FileSystem: Send + Sync {
    /// Of the mode, only reading, writing, creating and its exclusiveness count.
    fn open(&self, path: &Path, mode: Mode) -> Result<Box<dyn Descriptor>>;

    fn delete(&self, path: &Path) -> Result<()>;
}

/// What a file system's caches demand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Caching {
    /// One kernel has the file, and refuses a write at once if there is no room for it.
    Local,
    /// Hosts see each other's writes, as on Lustre, but a write may fail only as it is synced.
    Coherent,
    /// As on NFS: a host sees and spares another's bytes only while it holds a lock.
    Incoherent,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lock {
    Shared,
    Exclusive,
    Released,
}

/// One rank's hold on an open file. Dropping it closes it.
pub trait Descriptor: Send + Sync {
    /// It may read less than there is room for, but nothing only at the end of the file.
    fn read_at(&self, room: &mut [u8], offset: usize) -> Result<usize>;

    /// It may write less than it is given.
    fn write_at(&self, bytes: &[u8], offset: usize) -> Result<usize>;

    fn size(&self) -> Result<usize>;

    fn set_size(&self, size: usize) -> Result<()>;

    /// Reserves room for the first `size` bytes. It may fail as `Unsupported`.
    fn allocate(&self, size: usize) -> Result<()>;

    /// Says that all of `range` is about to be written, which may then be quicker.
    fn expect_write(&self, _range: Range<usize>) {}

    fn sync(&self) -> Result<()>;

    /// Returns false if another descriptor's lock is in the way.
    fn try_lock(&self, range: Range<usize>, lock: Lock) -> Result<bool>;

    fn caching(&self) -> Caching;

    /// The unit that two writers had better not share, such as a stripe.
    fn block_size(&self) -> usize;
}
