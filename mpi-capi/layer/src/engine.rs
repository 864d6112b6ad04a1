//! All that the engine's library and a layer know of each other. Handles here are the engine's.

use crate::Word;
use std::ffi::c_char;

unsafe extern "C" {
    pub safe static keel_engine: Engine;
    /// The first of the engine's entry points, in the order that the table gives both sides.
    static keel_entry_points: [Symbol; 0];
}

/// The engine's `MPI_IN_PLACE`.
pub const IN_PLACE: Word = Word::MAX;
/// The engine's `MPI_BUFFER_AUTOMATIC`.
pub const AUTOMATIC: Word = Word::MAX - 1;
/// The engine's `MPI_T_PVAR_ALL_HANDLES`.
pub const ALL_HANDLES: Word = Word::MAX;

/// What a layer may ask. A length is 0 if the handle is not valid.
#[repr(C)]
pub struct Engine {
    pub attach: extern "C" fn(&'static Layer),
    /// How many ranks a collective on the communicator exchanges with.
    pub peers: extern "C" fn(comm: i32) -> usize,
    pub degrees: extern "C" fn(comm: i32) -> Degrees,
    pub is_root: extern "C" fn(root: i32, comm: i32) -> bool,
    /// How many datatypes one was made from.
    pub parts: extern "C" fn(datatype: i32) -> usize,
    /// Raises `MPI_ERR_UNSUPPORTED_OPERATION`.
    pub refuse:
        unsafe extern "C-unwind" fn(call: *const c_char, reason: *const c_char, comm: i32) -> i32,
    /// `MPI_UNWEIGHTED` and `MPI_WEIGHTS_EMPTY`.
    pub weights: [&'static i32; 2],
}

/// What the engine may ask, for the sake of the program's callbacks and of messages.
#[repr(C)]
pub struct Layer {
    pub abi: AbiName,
    /// A handle as this function of the program's knows it.
    pub for_callback: extern "C" fn(function: Word, Kind, handle: i32) -> Word,
    pub rank: extern "C" fn(i32) -> i32,
    pub tag: extern "C" fn(i32) -> i32,
    pub status_outward: unsafe extern "C" fn(from: *mut u8, to: *mut u8),
    pub status_inward: unsafe extern "C" fn(from: *mut u8, to: *mut u8),
}

/// Numbered as the columns of the table of constants.
#[repr(C)]
#[derive(Clone, Copy, PartialEq)]
pub enum AbiName {
    Standard = 1,
    OpenMpi = 2,
}

/// What a handle names.
#[repr(C)]
pub enum Kind {
    Comm,
    Datatype,
    Errhandler,
    File,
    Group,
    Info,
    Key,
    Message,
    Op,
    Request,
    Session,
    Win,
}

/// A rank's neighbours in a topology.
#[repr(C)]
pub struct Degrees {
    pub sources: usize,
    pub destinations: usize,
}

/// The address of a function.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Symbol(pub *const ());

// SAFETY: code is never written to.
unsafe impl Sync for Symbol {}

/// # Safety
/// The table must have given the index.
#[inline(always)]
pub unsafe fn entry_point(index: usize) -> *const () {
    // SAFETY: as the caller promised.
    unsafe { (&raw const keel_entry_points).cast::<Symbol>().wrapping_add(index).read().0 }
}

/// The engine's `MPI_UNWEIGHTED` and `MPI_WEIGHTS_EMPTY` for the program's two.
pub fn weights(address: Word, special: [Word; 2]) -> Word {
    let at = special.iter().position(|&it| it == address);
    at.map_or(address, |at| std::ptr::from_ref(keel_engine.weights[at]).expose_provenance())
}
