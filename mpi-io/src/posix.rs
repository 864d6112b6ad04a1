//! The kernel's file systems.

use crate::{Caching, Descriptor, FileSystem, Lock, Mode};
use nix::errno::Errno;
use nix::fcntl::{FallocateFlags, FcntlArg, fallocate, fcntl};
use nix::sys::statfs::{self, FsType, fstatfs};
use std::ffi::OsStr;
use std::fs::{self, OpenOptions};
use std::io::Result;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::Path;

/// What ROMIO takes before a name, to say which of its drivers to use.
const PREFIXES: [&str; 7] = ["ufs:", "nfs:", "lustre:", "gpfs:", "xfs:", "panfs:", "pvfs2:"];

const WORTH_RESERVING: usize = 1 << 20;

const ZFS: FsType = FsType(0x2fc1_2fc1);
const LOCAL: [FsType; 7] = [
    statfs::EXT4_SUPER_MAGIC,
    statfs::XFS_SUPER_MAGIC,
    statfs::BTRFS_SUPER_MAGIC,
    statfs::F2FS_SUPER_MAGIC,
    statfs::TMPFS_MAGIC,
    statfs::OVERLAYFS_SUPER_MAGIC,
    ZFS,
];

/// The kernel's file systems. With `as_nfs`, each is treated with the care that NFS needs.
#[derive(Clone, Copy, Default)]
pub struct Posix {
    pub as_nfs: bool,
}

impl Posix {
    /// The file system and the path that a program means by a file's name.
    pub fn resolve(name: &[u8]) -> (Self, &Path) {
        let path = PREFIXES.iter().find_map(|prefix| name.strip_prefix(prefix.as_bytes()));
        (
            Self { as_nfs: name.starts_with(b"nfs:") },
            OsStr::from_bytes(path.unwrap_or(name)).as_ref(),
        )
    }
}

struct Open {
    file: fs::File,
    caching: Caching,
    block_size: usize,
    is_ext4: bool,
}

impl FileSystem for Posix {
    fn open(&self, path: &Path, mode: Mode) -> Result<Box<dyn Descriptor>> {
        let creates = if mode.creates { libc::O_CREAT } else { 0 };
        let is_exclusive = if mode.creates && mode.is_exclusive { libc::O_EXCL } else { 0 };
        let mut options = OpenOptions::new();
        let file = options
            .read(mode.reads)
            .write(mode.writes)
            .custom_flags(creates | is_exclusive)
            .open(path)?;
        let facts = file.metadata()?;
        if facts.is_dir() {
            return Err(Errno::EISDIR.into());
        }
        let kind = fstatfs(&file)?.filesystem_type();
        let caching = match kind {
            _ if self.as_nfs || kind == statfs::NFS_SUPER_MAGIC => Caching::Incoherent,
            _ if LOCAL.contains(&kind) || !facts.is_file() => Caching::Local,
            _ => Caching::Coherent,
        };
        Ok(Box::new(Open {
            file,
            caching,
            block_size: facts.blksize() as usize,
            is_ext4: kind == statfs::EXT4_SUPER_MAGIC,
        }))
    }

    fn delete(&self, path: &Path) -> Result<()> {
        fs::remove_file(path)
    }
}

impl Descriptor for Open {
    fn read_at(&self, room: &mut [u8], offset: usize) -> Result<usize> {
        self.file.read_at(room, offset as u64)
    }

    fn write_at(&self, bytes: &[u8], offset: usize) -> Result<usize> {
        self.file.write_at(bytes, offset as u64)
    }

    fn size(&self) -> Result<usize> {
        Ok(self.file.metadata()?.len() as usize)
    }

    fn set_size(&self, size: usize) -> Result<()> {
        self.file.set_len(size as u64)
    }

    // Not `posix_fallocate`, which where it must reads bytes and writes them back.
    fn allocate(&self, size: usize) -> Result<()> {
        Ok(fallocate(&self.file, FallocateFlags::empty(), 0, size as i64)?)
    }

    // ext4 otherwise accounts for each block as it is written, which takes a fifth of the time.
    fn expect_write(&self, range: Range<usize>) {
        let has_room =
            |it: fs::Metadata| (range.end as u64..=it.blocks() * 512).contains(&it.len());
        if self.is_ext4
            && range.len() >= WORTH_RESERVING
            && !self.file.metadata().is_ok_and(has_room)
        {
            let (start, len) = (range.start as i64, range.len() as i64);
            // If there is no room, the write says so.
            let _ = fallocate(&self.file, FallocateFlags::FALLOC_FL_KEEP_SIZE, start, len);
        }
    }

    fn sync(&self) -> Result<()> {
        match self.file.sync_data() {
            // A device such as /dev/null has nothing to sync.
            Err(error) if error.raw_os_error() == Some(libc::EINVAL) => Ok(()),
            outcome => outcome,
        }
    }

    // The lock is the descriptor's, so the program cannot lose it by closing another.
    fn try_lock(&self, range: Range<usize>, lock: Lock) -> Result<bool> {
        let kind = match lock {
            Lock::Shared => libc::F_RDLCK,
            Lock::Exclusive => libc::F_WRLCK,
            Lock::Released => libc::F_UNLCK,
        };
        let lock = libc::flock {
            l_type: kind as i16,
            l_whence: libc::SEEK_SET as i16,
            l_start: range.start as i64,
            l_len: range.len() as i64,
            l_pid: 0,
        };
        match fcntl(&self.file, FcntlArg::F_OFD_SETLK(&lock)) {
            Ok(_) => Ok(true),
            Err(Errno::EAGAIN | Errno::EACCES | Errno::EINTR) => Ok(false),
            Err(error) => Err(error.into()),
        }
    }

    fn caching(&self) -> Caching {
        self.caching
    }

    fn block_size(&self) -> usize {
        self.block_size
    }
}
