//! The registered slots that frames are sent from and land in.

use super::owned::Owned;
use crate::budget::{Budget, FRAME_SIZE};
use ibverbs_sys::*;
use nix::sys::mman::{self, MapFlags, MmapAdvise, ProtFlags};
use std::ffi::c_void;
use std::io;
use std::num::NonZero;
use std::ptr::NonNull;

/// Receive slots come first, then send slots.
pub struct Pool {
    registration: Owned<ibv_mr>,
    pages: Pages,
}

struct Pages {
    start: NonNull<c_void>,
    len: usize,
}

impl Pool {
    pub fn new(domain: &Owned<ibv_pd>, budget: Budget) -> io::Result<Self> {
        let len = NonZero::new(budget.pool_bytes()).expect("a budget has slots");
        let (protection, access) = (
            ProtFlags::PROT_READ | ProtFlags::PROT_WRITE,
            ibv_access_flags::IBV_ACCESS_LOCAL_WRITE,
        );
        // SAFETY: the mapping is new and nothing else uses it; and rule 1.
        unsafe {
            let start = mman::mmap_anonymous(None, len, protection, MapFlags::MAP_PRIVATE)?;
            let pages = Pages { start, len: len.get() };
            // Otherwise every `fork` would copy the locked pages for the child.
            mman::madvise(start, pages.len, MmapAdvise::MADV_DONTFORK)?;
            let registration =
                ibv_reg_mr(domain.as_ptr(), start.as_ptr(), pages.len, access.0 as i32);
            Ok(Self { registration: Owned::new(registration, ibv_dereg_mr)?, pages })
        }
    }

    #[inline]
    pub fn slot(&self, slot: u16, len: usize) -> NonNull<[u8]> {
        let offset = usize::from(slot) * FRAME_SIZE;
        assert!(len <= FRAME_SIZE && offset < self.pages.len);
        // SAFETY: just checked to be inside the mapping.
        NonNull::slice_from_raw_parts(unsafe { self.pages.start.cast().add(offset) }, len)
    }

    #[inline]
    pub fn entry(&self, slot: u16, len: usize) -> ibv_sge {
        let addr = self.slot(slot, len).as_ptr().expose_provenance() as u64;
        ibv_sge { addr, length: len as u32, lkey: self.registration.lkey }
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: the mapping is this value's own, and its registration has ended.
        let _ = unsafe { mman::munmap(self.start, self.len) };
    }
}
