//! The engine's side of a layer for another ABI (see `mpi-layer`).
//!
//! The layer converts arguments and results. What it never sees is converted here: a callback's
//! arguments, the values behind attributes and in a datatype's contents, and the room for strings.

#![allow(non_upper_case_globals, reason = "the layers know the symbols by these names")]

use super::{CommHandle, MPI_UNWEIGHTED, MPI_WEIGHTS_EMPTY, TypeHandle};
use crate::argument::Untyped;
use crate::error::{self, Failure, Scope};
use crate::{communicator, datatype, state};
use mpi_core::report::{Report, Verdict};
use mpi_core::{Communicator, ErrorClass};
use mpi_layer::{AbiName, Degrees, Engine, Kind, Layer};
use std::ffi::{CStr, c_char};
use std::sync::OnceLock;

static LAYER: OnceLock<&Layer> = OnceLock::new();

#[unsafe(no_mangle)]
static keel_engine: Engine = Engine {
    attach,
    peers,
    degrees,
    is_root: is_root_of,
    parts,
    refuse,
    weights: [MPI_UNWEIGHTED, MPI_WEIGHTS_EMPTY],
};

/// A constant's value in each ABI, from the engine's own.
#[derive(Clone, Copy)]
pub struct Varying(&'static [i32; 3]);

impl Varying {
    pub fn get(self) -> i32 {
        *self.place()
    }

    pub fn place(self) -> &'static i32 {
        &self.0[attached().map_or(0, |layer| layer.abi as usize)]
    }

    pub(super) fn in_engine(self) -> i32 {
        self.0[0]
    }
}

/// The integer constants as the program's ABI has them.
#[allow(dead_code, reason = "the table has every constant")]
pub mod program {
    use super::Varying;

    include!(concat!(env!("OUT_DIR"), "/varying.rs"));
}

pub(super) fn attached() -> Option<&'static Layer> {
    LAYER.get().copied()
}

/// The version of the standard ABI, if that is the program's.
pub fn abi_version() -> Option<(i32, i32)> {
    attached().filter(|layer| layer.abi == AbiName::Standard).map(|_| (1, 0))
}

/// Only MPICH's `MPI_MAX_INFO_KEY` leaves out the terminator.
pub fn longest_info_key() -> i32 {
    program::MPI_MAX_INFO_KEY.get() - i32::from(attached().is_some())
}

/// The number that the program passed, for a message.
pub fn program_rank(rank: i32) -> i32 {
    attached().map_or(rank, |layer| (layer.rank)(rank))
}

pub fn program_tag(tag: i32) -> i32 {
    attached().map_or(tag, |layer| (layer.tag)(tag))
}

pub(super) fn handle_for(function: Untyped, kind: Kind, handle: i32) -> usize {
    match attached() {
        Some(layer) => (layer.for_callback)(function as usize, kind, handle),
        None => handle.cast_unsigned() as usize,
    }
}

extern "C" fn attach(layer: &'static Layer) {
    // Only MPICH's ABI has that symbol.
    let has_mpich = mpi_runtime::images::address_of(c"MPIR_Dup_fn").is_some();
    if has_mpich || LAYER.set(layer).is_err() {
        let own = if layer.abi == AbiName::Standard { "libmpi_abi.so.1" } else { "libmpi.so.40" };
        let summary = format!("the program has loaded {own} beside another MPI library");
        let report = Report::new(Verdict::Misconfigured, summary)
            .evidence("its parts were built for two ABIs")
            .advice("Build all of them with one MPI.");
        error::abort(&report, 1);
    }
    mpi_runtime::own_code::note_layer(layer.for_callback as usize);
}

/// The call itself tells of a communicator that is not valid.
fn valid(comm: CommHandle) -> Option<&'static Communicator> {
    state::is_running().then(|| communicator::get(comm).ok())?
}

pub(super) fn is_root(root: i32, comm: CommHandle) -> bool {
    valid(comm).is_some_and(|comm| comm.rank() as i32 == root)
}

extern "C" fn is_root_of(root: i32, comm: i32) -> bool {
    is_root(root, CommHandle(comm))
}

extern "C" fn peers(comm: i32) -> usize {
    valid(CommHandle(comm)).map_or(0, |comm| comm.remote_size() as usize)
}

extern "C" fn degrees(comm: i32) -> Degrees {
    let degrees = valid(CommHandle(comm)).and_then(|it| Some(it.topology()?.degrees(it.rank())));
    let (sources, destinations) = degrees.unwrap_or_default();
    Degrees { sources, destinations }
}

extern "C" fn parts(datatype: i32) -> usize {
    datatype::contents::parts(TypeHandle(datatype))
}

unsafe extern "C-unwind" fn refuse(call: *const c_char, reason: *const c_char, comm: i32) -> i32 {
    // SAFETY: the layer passes C strings.
    let [call, reason] = [call, reason].map(|it| unsafe { CStr::from_ptr(it) }.to_string_lossy());
    let failure = Failure::new(ErrorClass::UnsupportedOperation, reason.into());
    error::raise(&call, failure, Scope::Comm(CommHandle(comm)))
}
