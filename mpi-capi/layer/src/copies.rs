//! The copies of the program's variables and arrays that the engine works on.
//!
//! `read` makes one of what the program passes in, and `blank` one for a result. `store` writes back
//! only what the engine has changed. For a null pointer the engine is given one, and says so.

#![allow(clippy::missing_safety_doc, reason = "rule 1 must hold for each address")]

use crate::{Passed, Value, Word};
use smallvec::SmallVec;

/// No handle or constant has this value.
pub(crate) const BLANK: i32 = i32::MIN;

pub struct Variable<V: Value> {
    theirs: *mut V::Program,
    /// It has room for the engine's `MPI_File`.
    ours: Word,
    before: i32,
}

impl<V: Value> Variable<V> {
    #[inline(always)]
    pub unsafe fn blank(address: Word) -> Self {
        Self { theirs: address as _, ours: BLANK.to_word(), before: BLANK }
    }

    #[inline(always)]
    pub unsafe fn read(address: Word) -> Self {
        let theirs = address as *mut V::Program;
        // SAFETY: rule 1.
        let before = if address == 0 { BLANK } else { V::inward(unsafe { *theirs }) };
        Self { theirs, ours: before.to_word(), before }
    }

    #[inline(always)]
    pub fn address(&mut self) -> Word {
        if self.theirs.is_null() { 0 } else { &raw mut self.ours as Word }
    }

    #[inline(always)]
    pub fn store(&self) {
        if self.ours as i32 != self.before {
            // SAFETY: rule 1, and the engine had nothing to change if it is null.
            unsafe { *self.theirs = V::outward(self.ours as i32) }
        }
    }
}

pub struct List<V: Value> {
    theirs: *mut V::Program,
    /// The engine's elements, and after them what each was before.
    ours: SmallVec<[i32; 256]>,
}

impl<V: Value> List<V> {
    #[inline(always)]
    pub unsafe fn blank(address: Word, len: usize) -> Self {
        let mut list = Self { theirs: address as _, ours: SmallVec::new() };
        list.ours.resize(if address == 0 { 0 } else { 2 * len }, BLANK);
        list
    }

    #[inline(always)]
    pub unsafe fn read(address: Word, len: usize) -> Self {
        let mut list = Self { theirs: address as _, ours: SmallVec::new() };
        if address != 0 {
            // SAFETY: rule 1.
            let theirs = unsafe { std::slice::from_raw_parts(list.theirs, len) };
            list.ours.reserve(2 * len);
            let ours = list.ours.as_mut_ptr();
            // SAFETY: there is room for twice as many, and all are written.
            unsafe {
                for (at, &value) in theirs.iter().enumerate() {
                    ours.add(at).write(V::inward(value));
                }
                ours.add(len).copy_from_nonoverlapping(ours, len);
                list.ours.set_len(2 * len);
            }
        }
        list
    }

    #[inline(always)]
    pub fn address(&mut self) -> Word {
        if self.ours.is_empty() { 0 } else { self.ours.as_mut_ptr() as Word }
    }

    #[inline(always)]
    pub fn store(&self) {
        let (now, before) = self.ours.split_at(self.ours.len() / 2);
        for (at, (&now, _)) in now.iter().zip(before).enumerate().filter(|(_, (a, b))| a != b) {
            // SAFETY: rule 1.
            unsafe { *self.theirs.add(at) = V::outward(now) }
        }
    }
}

/// The engine refuses a negative count.
#[inline(always)]
pub fn length(count: impl TryInto<usize>) -> usize {
    count.try_into().unwrap_or(0)
}

/// The sum of `len` counts.
pub unsafe fn total(counts: Word, len: usize) -> usize {
    // SAFETY: rule 1.
    let count = |at| length(unsafe { *(counts as *const i32).add(at) });
    if counts == 0 { 0 } else { (0..len).map(count).sum() }
}
