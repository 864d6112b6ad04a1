//! Handles and constants, which are integers to the engine.

use crate::{AbiName, Word};

/// What the shared code needs to know of an ABI.
pub trait Abi {
    const NAME: AbiName;
    /// The size of `MPI_Status`.
    const STATUS_BYTES: usize;
    type Rank: Value<Program = i32>;
    type Tag: Value<Program = i32>;
}

/// A kind of handle or a family of constants, as one language of the program's ABI has it.
pub trait Value {
    type Program: Passed;
    fn inward(value: Self::Program) -> i32;
    fn outward(value: i32) -> Self::Program;
}

/// An `int` or a pointer.
pub trait Passed: Copy {
    fn from_word(word: Word) -> Self;
    fn to_word(self) -> Word;
}

impl Passed for i32 {
    #[inline(always)]
    fn from_word(word: Word) -> Self {
        word as Self
    }

    /// The engine's `MPI_File` is a pointer with no sign.
    #[inline(always)]
    fn to_word(self) -> Word {
        self.cast_unsigned() as Word
    }
}

impl Passed for Word {
    #[inline(always)]
    fn from_word(word: Word) -> Self {
        word
    }

    #[inline(always)]
    fn to_word(self) -> Word {
        self
    }
}

#[inline(always)]
pub fn by_value<V: Value>(argument: Word) -> Word {
    V::inward(Passed::from_word(argument)).to_word()
}

pub extern "C" fn outward<V: Value>(value: i32) -> V::Program {
    V::outward(value)
}

/// `MPI_Comm_toint` and its kin.
pub extern "C" fn convert<From: Value, To: Value>(handle: Word) -> Word {
    To::outward(From::inward(Passed::from_word(handle))).to_word()
}

/// The integers below this are kept for predefined handles (MPI 5.0, section 20.4.5).
pub const FIRST_MADE: i32 = 4096;

/// The engine's handle of an object that the program made has the top bit set. The program's
/// integer is the same without it, because programs take a negative one for none.
#[inline(always)]
pub fn made_outward(handle: i32) -> i32 {
    handle & i32::MAX
}

/// The engine's handle for an integer. The table has those of the predefined ones, from `first`.
#[inline(always)]
pub fn look_up(integer: i32, first: i32, table: &[i32]) -> i32 {
    match table.get(integer.wrapping_sub(first).cast_unsigned() as usize) {
        Some(&handle) => handle,
        None if integer >= FIRST_MADE => integer | i32::MIN,
        None => no_handle(integer as Word),
    }
}

/// What the engine will refuse, and show the low bits of.
#[inline(always)]
pub fn no_handle(word: Word) -> i32 {
    word as i32 & 0xff_ffff
}

/// Gives each of a mask's bits its other place. One that has none becomes one that no ABI uses.
#[inline(always)]
pub fn move_bits(mask: i32, places: &[(i32, i32)]) -> i32 {
    let known = places.iter().fold(0, |known, (from, _)| known | from);
    let unknown = i32::from(mask & !known != 0) << 30;
    places.iter().filter(|(from, _)| mask & from != 0).fold(unknown, |moved, (_, to)| moved | to)
}

/// Each of two numbers for the other.
pub fn swap(word: Word, one: isize, other: isize) -> Word {
    match word.cast_signed() {
        value if value == one => other.cast_unsigned(),
        value if value == other => one.cast_unsigned(),
        _ => word,
    }
}
