//! Handles in C. A predefined one is the address of an exported object, of which the program may
//! hold its own copy. Any other is the engine's handle with its sign extended, which is no address.

use mpi_layer::{FIRST_MADE, Value, Word, no_handle};
use std::marker::PhantomData;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// It starts with the engine's handle.
#[repr(C, align(32))]
pub struct Object<const INTEGERS: usize>([i32; INTEGERS]);

impl<const INTEGERS: usize> Object<INTEGERS> {
    pub const fn new(handle: i32) -> Self {
        let mut integers = [0; INTEGERS];
        integers[0] = handle;
        Self(integers)
    }
}

/// A kind of handle, as Fortran has it.
pub trait Objects: Value<Program = i32> {
    /// By their number in Fortran, and null for one that Keel lacks.
    const ALL: &[*const u8];
}

/// The start and length of the memory that holds objects: the program's copies, and the library's
/// own. Nothing else is read, so a stray pointer gets the engine's error and not a crash.
static SPANS: [[AtomicUsize; 2]; 2] = [const { [const { AtomicUsize::new(0) }; 2] }; 2];

#[used]
#[unsafe(link_section = ".init_array")]
static FIND_SPANS: extern "C" fn() = {
    extern "C" fn find() {
        let all = crate::generated::OBJECTS.iter().copied().flatten();
        let mut all: Vec<_> = all.map(|it| it.addr()).filter(|&it| it != 0).collect();
        all.sort_unstable();
        let widest_gap = (1..all.len()).max_by_key(|&at| all[at] - all[at - 1]).unwrap_or(1);
        for ([start, len], objects) in SPANS.iter().zip([&all[..widest_gap], &all[widest_gap..]]) {
            start.store(objects[0], Relaxed);
            len.store(objects[objects.len() - 1] - objects[0] + 1, Relaxed);
        }
    }
    find
};

pub struct Pointer<Fortran>(PhantomData<Fortran>);

impl<Fortran: Objects> Value for Pointer<Fortran> {
    type Program = Word;

    #[inline(always)]
    fn inward(handle: Word) -> i32 {
        let holds = |[start, len]: &[AtomicUsize; 2]| {
            handle.wrapping_sub(start.load(Relaxed)) < len.load(Relaxed)
        };
        if handle.cast_signed() < 0 {
            handle as i32
        } else if holds(&SPANS[0]) || holds(&SPANS[1]) {
            // SAFETY: a span lies within one segment, and an object follows its last byte.
            unsafe { (handle as *const i32).read_unaligned() }
        } else {
            no_handle(handle)
        }
    }

    #[inline(always)]
    fn outward(handle: i32) -> Word {
        match Fortran::outward(handle) {
            FIRST_MADE.. => handle as Word,
            number => Fortran::ALL.get(number as usize).map_or(0, |it| it.expose_provenance()),
        }
    }
}
