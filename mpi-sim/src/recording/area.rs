//! The memory that a host's ranks record in: a file in memory, with an [`Area`] for each.

use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::mman::{MapFlags, ProtFlags, mmap};
use nix::sys::resource::{Resource, getrlimit};
use std::fs::{self, File};
use std::io;
use std::num::NonZeroUsize;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// `AGENT:DESCRIPTOR:INODE`, by which a rank finds the file.
pub const VARIABLE: &str = "KEEL_INTERNAL_RECORDING";
const NAME: &str = "keel-recording";

/// In words. A rank takes a block at a time, and its agent gives each back empty.
pub(super) const RING: usize = 1 << 17;
pub(super) const BLOCK: usize = 1 << 11;
/// It makes an area a multiple of the largest pages, of 64 KiB.
const NOTES: usize = (1 << 13) - 32;

#[repr(C)]
pub(super) struct Area {
    /// The rank plus 1, until its process takes the area.
    pub offered_to: AtomicU64,
    /// See [`mpi_core::Recorder::new`].
    pub misses: AtomicU64,
    /// Not 0 if the rank gave up waiting for room.
    pub is_cut: AtomicU64,
    notes_len: AtomicU64,
    /// Keeps the agent's word off the rank's cache lines.
    gap: [AtomicU64; 27],
    /// How many words of the ring the agent has taken, in all.
    pub taken: AtomicU64,
    /// Lines of text, padded to whole words with spaces.
    notes: [AtomicU64; NOTES],
    pub ring: [AtomicU64; RING],
}

impl Area {
    /// Returns whether there was room.
    pub fn add_note(&self, line: &str) -> bool {
        let (start, words) = (self.notes_len.load(Relaxed) as usize, line.len() / 8 + 1);
        let Some(places) = self.notes.get(start..).and_then(|rest| rest.get(..words)) else {
            return false;
        };
        let padded = format!("{line:width$}\n", width = words * 8 - 1);
        for (place, bytes) in places.iter().zip(padded.as_bytes().as_chunks().0) {
            place.store(u64::from_le_bytes(*bytes), Relaxed);
        }
        self.notes_len.store((start + words) as u64, Release);
        true
    }

    /// The notes from the word `read` on, which it moves to their end.
    pub fn notes_since(&self, read: &mut usize) -> Vec<u8> {
        let end = (self.notes_len.load(Acquire) as usize).clamp(*read, NOTES);
        let words = &self.notes[std::mem::replace(read, end)..end];
        words.iter().flat_map(|word| word.load(Relaxed).to_le_bytes()).collect()
    }
}

/// The file, which the agent's children inherit, with its areas and the value of [`VARIABLE`].
pub(super) fn create(ranks: usize) -> io::Result<(File, &'static [Area], String)> {
    let len = (ranks * size_of::<Area>()) as u64;
    // Past that limit, the process would be killed.
    if len > getrlimit(Resource::RLIMIT_FSIZE)?.0 {
        return Err(io::Error::other(format!("`ulimit -f` is below {} KiB", len >> 10)));
    }
    let file = File::from(memfd_create(NAME, MFdFlags::empty())?);
    file.set_len(len)?;
    let address = format!("{}:{}:{}", std::process::id(), file.as_raw_fd(), file.metadata()?.ino());
    let areas = map(&file, 0, ranks, MapFlags::empty())?;
    Ok((file, areas, address))
}

/// The area at `place` in the file at `address`.
pub(super) fn open(address: &str, place: usize) -> io::Result<&'static Area> {
    let gone = || io::Error::other("the memory that mpiexec made for it cannot be reached");
    let numbers: Vec<u64> = address.split(':').filter_map(|word| word.parse().ok()).collect();
    let [agent, descriptor, inode] = numbers[..] else { return Err(gone()) };
    let end = place.saturating_add(1).saturating_mul(size_of::<Area>()) as u64;
    let is_it = |path: &String| {
        fs::read_link(path).is_ok_and(|name| name.to_string_lossy().contains(NAME))
            && fs::metadata(path).is_ok_and(|facts| facts.ino() == inode && facts.len() >= end)
    };
    // A wrapper may have closed the one that was inherited.
    let paths = [format!("/proc/self/fd/{descriptor}"), format!("/proc/{agent}/fd/{descriptor}")];
    let path = paths.into_iter().find(is_it).ok_or_else(gone)?;
    let file = File::options().read(true).write(true).open(path)?;
    // Or its pages would fault one by one, between the program's messages.
    Ok(&map(&file, place, 1, MapFlags::MAP_POPULATE)?[0])
}

fn map(file: &File, first: usize, count: usize, more: MapFlags) -> io::Result<&'static [Area]> {
    let Some(len) = NonZeroUsize::new(count * size_of::<Area>()) else { return Ok(&[]) };
    let (access, offset) =
        (ProtFlags::PROT_READ | ProtFlags::PROT_WRITE, first * size_of::<Area>());
    // SAFETY: the mapping is new, lies within the file and is never unmapped. An area is only
    // atomics, for which any bytes will do and which others may write.
    unsafe {
        let start =
            mmap(None, len, access, MapFlags::MAP_SHARED | more, file, offset as libc::off_t)?;
        Ok(std::slice::from_raw_parts(start.as_ptr().cast(), count))
    }
}
