//! `libmpi_abi.so.1`: the standard ABI (MPI 5.0, chapter 20), as a layer over the engine. Read
//! `mpi-layer` first.

use mpi_layer::{Abi, AbiName, Value, Word, no_handle};
use std::marker::PhantomData;

struct This;

impl Abi for This {
    const NAME: AbiName = AbiName::Standard;
    const STATUS_BYTES: usize = 32;
    type Rank = generated::Rank;
    type Tag = generated::Tag;
}

mpi_layer::attach!(This, generated::for_callback);

/// A handle in C, which holds the integer that `MPI_Comm_toint` and its kin give.
struct Pointer<Integer>(PhantomData<Integer>);

impl<Integer: Value<Program = i32>> Value for Pointer<Integer> {
    type Program = Word;

    #[inline(always)]
    fn inward(handle: Word) -> i32 {
        i32::try_from(handle).map_or(no_handle(handle), Integer::inward)
    }

    #[inline(always)]
    fn outward(handle: i32) -> Word {
        Integer::outward(handle) as Word
    }
}

/// The addresses that have a meaning of their own.
mod c {
    use mpi_layer::{ALL_HANDLES, AUTOMATIC, IN_PLACE, Word, predefined};

    #[inline(always)]
    pub fn buffer(address: Word) -> Word {
        match address {
            1 => IN_PLACE,
            2 => AUTOMATIC,
            _ => address,
        }
    }

    /// # Safety
    /// Rule 1 must hold for the result of the call that returned `code`.
    pub unsafe fn detached(result: Word, code: Word) {
        let result = result as *mut Word;
        // SAFETY: as the caller promised.
        unsafe {
            if code as i32 == 0 && *result == AUTOMATIC {
                *result = 2;
            }
        }
    }

    pub fn weights(address: Word) -> Word {
        mpi_layer::weights(address, [10, 11])
    }

    pub fn callback(function: Word) -> Word {
        if function == 1 { predefined::copy_in_c::<true> as *const () as Word } else { function }
    }

    pub fn pvar_handle(handle: Word) -> Word {
        if handle == 1 { ALL_HANDLES } else { handle }
    }
}

/// Rule 1 covers its `unsafe` blocks.
#[allow(non_snake_case, unused, clippy::all, clippy::undocumented_unsafe_blocks)]
mod generated {
    use super::{Pointer, This, c};
    use mpi_layer::*;
    use std::mem::transmute;

    /// Every callback is C's.
    fn given<Fortran, C: Value>(_function: Word, handle: i32) -> Word {
        C::outward(handle).to_word()
    }

    include!(concat!(env!("OUT_DIR"), "/layer.rs"));
}
