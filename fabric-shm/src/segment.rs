//! One rank's shared memory, and where everything lies in it.
//!
//! It is a System V segment, marked as removed as soon as it is made. Linux still lets peers
//! attach it, and frees it with its last user: so it has no file, however the job ends, and does
//! not depend on the size of `/dev/shm`. Pages cost memory only once they are used.

use crate::order::{self, Order, PITCH};
use crate::ring::{FETCHED_AT_ONCE, INLINE, LINE, Memory, PAGE, Place, READ_AHEAD};
use fabric_trait::{FabricError, bytes};
use std::io;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering};

/// Processors fetch lines in pairs, so words with different writers lie this far apart.
const APART: usize = 2 * LINE;

/// The same for all ranks of a host, since it depends only on their number.
#[derive(Clone, Copy)]
pub struct Layout {
    ranks: usize,
    cells: u32,
    bulk_size: u32,
    /// The bulk bytes of a long ring, which every ring has room for.
    long_bulk_size: u32,
}

/// How the rings in a segment suit its owner's processor.
#[derive(Clone, Copy)]
pub struct Shape {
    pub is_scattered: bool,
    /// Before Zen 4, a line is soonest won back once it has left the receiver's L2, of 512 KiB.
    pub is_long: bool,
}

impl Layout {
    /// Rings shrink as ranks grow, so that a rank that hears from all the others pays about 10 MiB.
    pub fn new(ranks: usize, frame_size: usize) -> Self {
        let share = (8 << 20) / ranks.max(1).next_power_of_two();
        let bulk_size = share.clamp((3 * frame_size).next_power_of_two(), 256 << 10) as u32;
        let long_bulk_size = bulk_size.max((share / 2).min(512 << 10) as u32);
        Self { ranks, cells: bulk_size / 1024, bulk_size, long_bulk_size }
    }

    fn header_size(self) -> usize {
        (APART + self.ranks * size_of::<u32>()).next_multiple_of(PAGE)
    }

    fn bulk_offset(self) -> usize {
        (APART + self.cells as usize * PITCH).next_multiple_of(PAGE)
    }

    fn ring_size(self) -> usize {
        self.bulk_offset() + self.long_bulk_size as usize
    }

    fn size(self) -> usize {
        self.header_size() + self.ranks * self.ring_size()
    }
}

/// The start of a segment. The list of senders follows it.
#[repr(C)]
pub struct Header {
    /// Not 0 while the owner wants its doorbell rung.
    pub sleeping: AtomicU32,
    /// The entries of the list of senders that have been claimed.
    pub senders: AtomicU32,
    /// A random number that tells this segment, and its owner's memory, from any other.
    pub identity: AtomicU64,
    /// The [`Shape`]. The owner says, since a tool may show a peer another processor.
    scattered: AtomicBool,
    long: AtomicBool,
}

pub struct Segment {
    base: NonNull<u8>,
    layout: Layout,
}

// SAFETY: the mapping belongs to the process, not to a thread.
unsafe impl Send for Segment {}

impl Segment {
    /// Returns the id by which peers attach it.
    pub fn create(layout: Layout, shape: Shape) -> Result<(Self, i32), FabricError> {
        let flags = libc::IPC_CREAT | libc::SHM_NORESERVE | 0o600;
        // SAFETY: the call takes no pointer.
        let id = unsafe { libc::shmget(libc::IPC_PRIVATE, layout.size(), flags) };
        if id < 0 {
            let cause = io::Error::last_os_error();
            let action = format!(
                "making {} KiB of shared memory (limited by kernel.shmmax, shmall and shmmni)",
                layout.size() >> 10
            );
            return Err(FabricError::new(action, cause));
        }
        let segment = Self::attach(id, layout);
        // SAFETY: `IPC_RMID` ignores the pointer.
        unsafe { libc::shmctl(id, libc::IPC_RMID, std::ptr::null_mut()) };
        let segment = segment?;
        segment.header().scattered.store(shape.is_scattered, Ordering::Relaxed);
        segment.header().long.store(shape.is_long, Ordering::Relaxed);
        Ok((segment, id))
    }

    pub fn attach(id: i32, layout: Layout) -> Result<Self, FabricError> {
        let failed = |cause| FabricError::new("attaching a rank's shared memory", cause);
        // SAFETY: zeroes are a valid `shmid_ds`, and the kernel writes within it.
        let size = unsafe {
            let mut facts: libc::shmid_ds = std::mem::zeroed();
            (libc::shmctl(id, libc::IPC_STAT, &mut facts) == 0).then_some(facts.shm_segsz)
        };
        if size.ok_or_else(|| failed(io::Error::last_os_error()))? != layout.size() {
            return Err(failed(io::Error::other("it has another size")));
        }
        // SAFETY: the kernel picks the address, so no mapping is replaced.
        let base = unsafe { libc::shmat(id, std::ptr::null(), 0) };
        match NonNull::new(base.cast()) {
            Some(base) if base.addr().get() != usize::MAX => Ok(Self { base, layout }),
            _ => Err(failed(io::Error::last_os_error())),
        }
    }

    #[inline(always)]
    pub fn header(&self) -> &Header {
        // SAFETY: the segment starts with a header, which holds only atomics.
        unsafe { self.base.cast().as_ref() }
    }

    /// Each entry is a sender's place on the host plus 1, or 0 until it is written.
    pub fn senders(&self) -> &[AtomicU32] {
        // SAFETY: the layout has room for one entry for each rank after the header.
        unsafe {
            std::slice::from_raw_parts(self.base.add(APART).cast().as_ptr(), self.layout.ranks)
        }
    }

    /// The ring from the rank at `place` on the host.
    ///
    /// # Safety
    /// The ring must not be used once the segment is dropped.
    pub unsafe fn ring(&self, place: usize) -> RingMemory {
        let Layout { ranks, cells, bulk_size, long_bulk_size } = self.layout;
        assert!(place < ranks);
        let is_long = self.header().long.load(Ordering::Relaxed);
        let bulk_size = if is_long { long_bulk_size } else { bulk_size };
        let is_scattered = self.header().scattered.load(Ordering::Relaxed);
        let order = order::of(cells, is_scattered);
        // With more, Zen 4's receiver overtakes the sender and takes cells that it has yet to write.
        let read_ahead =
            if is_scattered && !bytes::is_before_zen4() { READ_AHEAD / 2 } else { READ_AHEAD };
        // SAFETY: the layout has room for one ring for each rank.
        unsafe {
            let start = self.base.add(self.layout.header_size() + place * self.layout.ring_size());
            let bulk = start.add(self.layout.bulk_offset());
            RingMemory { start, bulk, order, cells, bulk_size, read_ahead }
        }
    }
}

impl Drop for Segment {
    fn drop(&mut self) {
        // SAFETY: the address came from `shmat`, and no ring is used after this.
        unsafe { libc::shmdt(self.base.as_ptr().cast()) };
    }
}

/// The receiver's position, then the cells, then the bulk bytes.
pub struct RingMemory {
    start: NonNull<u8>,
    bulk: NonNull<u8>,
    order: &'static Order,
    cells: u32,
    bulk_size: u32,
    read_ahead: u32,
}

// SAFETY: as for `Segment`.
unsafe impl Send for RingMemory {}

impl RingMemory {
    #[inline(always)]
    fn cell(&self, cell: u32) -> NonNull<u8> {
        // SAFETY: every offset of the order lies among the cells.
        unsafe { self.start.add(APART + usize::from(self.order[usize::from(cell as u8)])) }
    }

    #[inline(always)]
    fn address(&self, line: Place) -> *const u8 {
        match line {
            Place::Cell(cell) => self.cell(cell).as_ptr(),
            Place::Bulk(offset) => self.bulk.as_ptr().wrapping_add(offset as usize),
        }
    }

    #[inline(always)]
    fn word(&self, at: NonNull<u8>) -> &AtomicU64 {
        // SAFETY: stamps and the position are aligned, mapped, and only ever used as atomics.
        unsafe { at.cast().as_ref() }
    }
}

impl Memory for RingMemory {
    #[inline(always)]
    fn cells(&self) -> u32 {
        self.cells
    }

    #[inline(always)]
    fn bulk_size(&self) -> u32 {
        self.bulk_size
    }

    /// The order repeats with each lap.
    #[inline(always)]
    fn cell_of(&self, frame: u32) -> u32 {
        frame
    }

    #[inline(always)]
    fn load_stamp(&self, cell: u32, order: Ordering) -> u64 {
        self.word(self.cell(cell)).load(order)
    }

    #[inline(always)]
    fn store_stamp(&self, cell: u32, stamp: u64, order: Ordering) {
        self.word(self.cell(cell)).store(stamp, order);
    }

    #[inline(always)]
    fn load_consumed(&self, order: Ordering) -> u64 {
        self.word(self.start).load(order)
    }

    #[inline(always)]
    fn store_consumed(&self, position: u64, order: Ordering) {
        self.word(self.start).store(position, order);
    }

    #[inline(always)]
    fn read_ahead(&self) -> u32 {
        self.read_ahead
    }

    /// Before Zen 4, asking for more delays the first.
    #[inline(always)]
    fn fetched_at_once(&self) -> usize {
        if bytes::is_before_zen4() { 8 } else { FETCHED_AT_ONCE }
    }

    #[inline(always)]
    fn reads_by_pages(&self) -> bool {
        bytes::is_zen4()
    }

    #[inline(always)]
    fn claims_by_hint(&self) -> bool {
        bytes::is_before_zen4()
    }

    #[inline(always)]
    fn will_write(&self, line: Place) {
        prefetch::<true>(self.address(line));
    }

    #[inline(always)]
    fn will_read(&self, line: Place) {
        prefetch::<false>(self.address(line));
    }

    #[inline(always)]
    fn bytes_to_write(&self, place: Place, len: usize) -> NonNull<[u8]> {
        let (start, offset, room) = match place {
            Place::Cell(cell) => (self.cell(cell), LINE - INLINE, LINE),
            Place::Bulk(offset) => (self.bulk, offset as usize, self.bulk_size as usize),
        };
        assert!(offset + len <= room, "a frame is longer than its ring");
        // SAFETY: the bytes lie in the cell or the bulk, as just checked.
        NonNull::slice_from_raw_parts(unsafe { start.add(offset) }, len)
    }

    #[inline(always)]
    fn bytes_to_read(&self, place: Place, len: usize) -> NonNull<[u8]> {
        self.bytes_to_write(place, len)
    }
}

#[inline(always)]
fn prefetch<const TO_WRITE: bool>(_line: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: both are hints, which change nothing that a program can see and never fault.
    unsafe {
        use std::arch::asm;
        if TO_WRITE {
            asm!("prefetchw [{}]", in(reg) _line, options(nostack, readonly, preserves_flags));
        } else {
            asm!("prefetcht0 [{}]", in(reg) _line, options(nostack, readonly, preserves_flags));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_peer_takes_the_owners_shape_and_no_ring_reaches_the_next() {
        let expected = [(2, 256, 512), (8, 256, 512), (9, 256, 256), (64, 128, 128), (500, 64, 64)];
        for (ranks, short, long) in expected {
            for (is_long, kib) in [(false, short), (true, long)] {
                let layout = Layout::new(ranks, 16_512);
                let (_own, id) =
                    Segment::create(layout, Shape { is_scattered: true, is_long }).unwrap();
                let peer = Segment::attach(id, layout).unwrap();
                // SAFETY: the rings are not used.
                let [first, second] = [0, 1].map(|place| unsafe { peer.ring(place) });
                assert_eq!(first.bulk_size(), kib << 10, "{ranks} ranks");
                let end = first.address(Place::Bulk(first.bulk_size()));
                assert!(end <= second.start.as_ptr());
            }
        }
    }
}
