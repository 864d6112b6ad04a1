//! Contiguous copies of array sections, for the calls whose one datatype cannot describe a section:
//! a reduction has one for two buffers, and a gather one for every rank's block.

use super::Section;
use crate::argument::Address;
use crate::error::{Result, fail};
use mpi_core::can_allocate;
use mpi_runtime::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// A section, and the copy of it that MPI works on.
pub struct Staged {
    first: *mut u8,
    section: Section,
    /// Of `u128`, to be aligned for any type.
    copy: *mut [u128],
    /// What an output held. Only bytes that differ go back, since the rest of the section may be
    /// another operation's, or the program's to change.
    before: Option<Mutex<Vec<u8>>>,
    is_in_use: AtomicBool,
}

// SAFETY: rule 1 holds for any thread, and the copy is touched only before and after its operation.
unsafe impl Send for Staged {}
// SAFETY: as above.
unsafe impl Sync for Staged {}

impl Staged {
    pub fn new(first: Address, section: Section, is_output: bool) -> Result<Self> {
        let size = section.size();
        if !can_allocate(size << u32::from(is_output)) {
            return fail!(NoMem, "there is no memory to copy an array section of {size} bytes");
        }
        let copy = Box::into_raw(vec![0; size.div_ceil(size_of::<u128>())].into_boxed_slice());
        let before = is_output.then(|| Mutex::new(vec![0; size]));
        let staged =
            Self { first: first.pointer(), section, copy, before, is_in_use: false.into() };
        staged.copy_in();
        Ok(staged)
    }

    pub fn address(&self) -> *mut u8 {
        self.copy.cast()
    }

    pub fn copy_in(&self) {
        for (run, at) in self.section.runs() {
            // SAFETY: rule 1, and the copy has the section's size.
            unsafe { self.address().add(run.start).copy_from(self.first.offset(at), run.len()) };
        }
        if let Some(before) = &self.before {
            before.held().copy_from_slice(self.bytes());
        }
    }

    pub fn copy_out(&self) {
        self.is_in_use.store(false, Relaxed);
        let Some(before) = &self.before else { return };
        let mut before = before.held();
        for (run, at) in self.section.runs() {
            let pairs = before[run.clone()].iter_mut().zip(&self.bytes()[run]).enumerate();
            for (index, (old, &new)) in pairs.filter(|(_, (old, new))| **old != **new) {
                *old = new;
                // SAFETY: rule 1, as the call has written this byte.
                unsafe { self.first.offset(at).add(index).write(new) };
            }
        }
    }

    /// An operation has the copy until [`Staged::copy_out`].
    pub fn lend(&self) {
        self.is_in_use.store(true, Relaxed);
    }

    fn bytes(&self) -> &[u8] {
        // SAFETY: the copy has that size, and no operation is under way.
        unsafe { std::slice::from_raw_parts(self.address(), self.section.size()) }
    }
}

impl Drop for Staged {
    /// A program that wrongly frees an active collective's request loses the copy, as the engine
    /// still uses it.
    fn drop(&mut self) {
        if !self.is_in_use.load(Relaxed) {
            // SAFETY: it came from a box, and nothing uses it.
            drop(unsafe { Box::from_raw(self.copy) });
        }
    }
}
