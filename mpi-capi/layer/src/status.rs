//! Copies of statuses, as `copies.rs` has them of variables. In both layers' ABIs a null pointer
//! asks for none.

#![allow(clippy::missing_safety_doc, reason = "rule 1 must hold for each address")]

use crate::copies::BLANK;
use crate::{Abi, Value, Word};
use smallvec::SmallVec;
use std::marker::PhantomData;

/// The engine's `MPI_STATUS_IGNORE`.
const IGNORE: Word = 1;

/// Open MPI's status, in C and in Fortran. The standard's has two more integers, which go unused.
#[repr(C, packed(4))]
struct Theirs {
    source: i32,
    tag: i32,
    error: i32,
    is_cancelled: i32,
    bytes: u64,
}

/// The engine's.
#[repr(C)]
#[derive(Clone, Copy)]
struct Ours {
    bytes_low: u32,
    bytes_high_and_cancelled: u32,
    source: i32,
    tag: i32,
    error: i32,
}

impl Ours {
    /// The engine sets the error or leaves it, and likewise all the rest together.
    const BLANK: Self =
        Self { bytes_low: 0, bytes_high_and_cancelled: 0, source: BLANK, tag: 0, error: BLANK };

    fn read<A: Abi>(theirs: &Theirs) -> Self {
        let high = (theirs.bytes >> 32) as u32;
        Self {
            bytes_low: theirs.bytes as u32,
            bytes_high_and_cancelled: high << 1 | theirs.is_cancelled.cast_unsigned() & 1,
            source: A::Rank::inward(theirs.source),
            tag: A::Tag::inward(theirs.tag),
            error: theirs.error,
        }
    }

    /// `is_whole` says that it did not start blank, so that any value is the program's own.
    #[inline(always)]
    unsafe fn store<A: Abi>(&self, address: Word, is_whole: bool) {
        let theirs = address as *mut Theirs;
        // SAFETY: rule 1.
        unsafe {
            if is_whole || self.source != BLANK {
                (*theirs).source = A::Rank::outward(self.source);
                (*theirs).tag = A::Tag::outward(self.tag);
                (*theirs).is_cancelled = (self.bytes_high_and_cancelled & 1).cast_signed();
                (*theirs).bytes =
                    u64::from(self.bytes_high_and_cancelled >> 1) << 32 | u64::from(self.bytes_low);
            }
            if is_whole || self.error != BLANK {
                (*theirs).error = self.error;
            }
        }
    }
}

pub struct Status<A> {
    theirs: Word,
    ours: Ours,
    abi: PhantomData<A>,
}

impl<A: Abi> Status<A> {
    #[inline(always)]
    pub unsafe fn blank(theirs: Word) -> Self {
        Self { theirs, ours: Ours::BLANK, abi: PhantomData }
    }

    #[inline(always)]
    pub unsafe fn read(theirs: Word) -> Self {
        // SAFETY: rule 1.
        let ours = unsafe { (theirs as *const Theirs).as_ref() }.map(Ours::read::<A>);
        Self { theirs, ours: ours.unwrap_or(Ours::BLANK), abi: PhantomData }
    }

    #[inline(always)]
    pub fn address(&mut self) -> Word {
        if self.theirs == 0 { IGNORE } else { &raw mut self.ours as Word }
    }

    #[inline(always)]
    pub fn store(&self) {
        if self.theirs != 0 {
            // SAFETY: rule 1.
            unsafe { self.ours.store::<A>(self.theirs, false) }
        }
    }

    /// For one that was `read`.
    pub fn store_whole(&self) {
        if self.theirs != 0 {
            // SAFETY: rule 1.
            unsafe { self.ours.store::<A>(self.theirs, true) }
        }
    }
}

pub struct Statuses<A> {
    theirs: Word,
    ours: SmallVec<[Ours; 32]>,
    abi: PhantomData<A>,
}

impl<A: Abi> Statuses<A> {
    #[inline(always)]
    pub unsafe fn blank(theirs: Word, len: usize) -> Self {
        let mut statuses = Self { theirs, ours: SmallVec::new(), abi: PhantomData };
        if theirs != 0 {
            statuses.ours.resize(len, Ours::BLANK);
        }
        statuses
    }

    #[inline(always)]
    pub fn address(&mut self) -> Word {
        if self.theirs == 0 { IGNORE } else { self.ours.as_mut_ptr() as Word }
    }

    #[inline(always)]
    pub fn store(&self) {
        for (at, ours) in self.ours.iter().enumerate() {
            // SAFETY: rule 1.
            unsafe { ours.store::<A>(self.theirs + at * A::STATUS_BYTES, false) }
        }
    }
}

pub unsafe extern "C" fn status_outward<A: Abi>(from: *mut u8, to: *mut u8) {
    // SAFETY: the engine passes a status of each ABI.
    unsafe { (*from.cast::<Ours>()).store::<A>(to as Word, true) }
}

pub unsafe extern "C" fn status_inward<A: Abi>(from: *mut u8, to: *mut u8) {
    // SAFETY: as above.
    unsafe { *to.cast() = Ours::read::<A>(&*from.cast()) }
}
