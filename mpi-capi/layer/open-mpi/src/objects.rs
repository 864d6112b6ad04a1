//! Handles in C. A predefined one is the address of an exported object, of which the program may
//! hold its own copy. Any other is the engine's handle with its sign extended, which is no address.
//!
//! No object is ever read, so a stray pointer gets the engine's error and not a crash.

use mpi_layer::{FIRST_MADE, Value, Word, no_handle};
use std::marker::PhantomData;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

#[repr(C, align(32))]
pub struct Object<const BYTES: usize>(pub [u8; BYTES]);

/// For a number in Fortran that names nothing in Keel.
pub const NO_OBJECT: (*const u8, i32) = (std::ptr::null(), 0);

/// A kind of handle, as Fortran has it.
pub trait Objects: Value<Program = i32> {
    /// Each object and the engine's handle for it, by their number in Fortran.
    const ALL: &[(*const u8, i32)];
}

pub struct Pointer<Fortran>(PhantomData<Fortran>);

/// Where in `ALL` an address with these bits was last found. Datatypes lie 512 bytes apart.
static PLACES: [AtomicU8; 1024] = [const { AtomicU8::new(0) }; 1024];

impl<Fortran: Objects> Value for Pointer<Fortran> {
    type Program = Word;

    #[inline(always)]
    fn inward(handle: Word) -> i32 {
        if handle.cast_signed() < 0 {
            return handle as i32;
        }
        if Fortran::ALL.len() <= 4 {
            let object = Fortran::ALL.iter().find(|it| it.0.addr() == handle);
            return object.map_or(no_handle(handle), |it| it.1);
        }
        let place = &PLACES[handle / 512 % PLACES.len()];
        match Fortran::ALL.get(usize::from(place.load(Relaxed))) {
            Some(&(object, engine)) if object.addr() == handle => engine,
            _ => search(Fortran::ALL, handle, place),
        }
    }

    #[inline(always)]
    fn outward(handle: i32) -> Word {
        match Fortran::outward(handle) {
            FIRST_MADE.. => handle as Word,
            number => Fortran::ALL.get(number as usize).map_or(0, |it| it.0.addr()),
        }
    }
}

#[cold]
#[inline(never)]
fn search(all: &[(*const u8, i32)], handle: Word, place: &AtomicU8) -> i32 {
    let Some(at) = all.iter().position(|it| it.0.addr() == handle) else {
        return no_handle(handle);
    };
    place.store(at as u8, Relaxed);
    all[at].1
}
