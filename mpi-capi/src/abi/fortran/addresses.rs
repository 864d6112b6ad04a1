//! Fortran's special arguments, which are variables that are known by their addresses.

#![allow(non_upper_case_globals, reason = "the ABI decides the names")]

use crate::abi::{self, MPI_UNWEIGHTED, MPI_WEIGHTS_EMPTY, RawStatus};
use std::ptr::{self, null_mut};

/// Each is exported with the size that programs expect, since their own copies replace it.
macro_rules! variables {
    ($($symbol:ident: $type:ty = $($name:ident $at:literal),*;)*) => {$(
        #[unsafe(no_mangle)]
        static mut $symbol: $type = [0; size_of::<$type>() / align_of::<$type>()];
        $(const $name: *mut u8 = (&raw mut $symbol).cast::<u8>().wrapping_add($at);)*
    )*};
}

// The common blocks of `mpif.h`, with the byte at which each variable lies.
variables! {
    mpipriv1_: [i32; 7] = BOTTOM 0, IN_PLACE 4, STATUS_IGNORE 8;
    mpipriv2_: [i32; 6] = STATUSES_IGNORE 0, ERRCODES_IGNORE 20;
    mpiprivc_: [u8; 2] = ARGVS_NULL 0, ARGV_NULL 1;
    mpifcmb5_: [i32; 1] = UNWEIGHTED 0;
    mpifcmb9_: [i32; 1] = WEIGHTS_EMPTY 0;
    mpifcmba_: [i32; 1] = AUTOMATIC 0;
}

// The variables of `mpi_f08`.
variables! {
    MPIR_F08_MPI_BOTTOM: [i32; 1] = F08_BOTTOM 0;
    MPIR_F08_MPI_IN_PLACE: [i32; 1] = F08_IN_PLACE 0;
    MPIR_F08_MPI_STATUS_IGNORE_OBJ: [i32; 5] = F08_STATUS_IGNORE 0;
    MPIR_F08_MPI_STATUSES_IGNORE_OBJ: [i32; 5] = F08_STATUSES_IGNORE 0;
    __mpi_f08_link_constants_MOD_mpi_errcodes_ignore: [i32; 1] = F08_ERRCODES_IGNORE 0;
    __mpi_f08_link_constants_MOD_mpi_argvs_null: [u8; 1] = F08_ARGVS_NULL 0;
    __mpi_f08_link_constants_MOD_mpi_argv_null: [u8; 1] = F08_ARGV_NULL 0;
    __mpi_f08_link_constants_MOD_mpi_unweighted: [i32; 1] = F08_UNWEIGHTED 0;
    __mpi_f08_link_constants_MOD_mpi_weights_empty: [i32; 1] = F08_WEIGHTS_EMPTY 0;
    __mpi_f08_link_constants_MOD_mpi_buffer_automatic: [i32; 1] = F08_AUTOMATIC 0;
}

macro_rules! pointers {
    ($($symbol:ident = $address:ident;)*) => {$(
        #[unsafe(no_mangle)]
        static mut $symbol: *mut u8 = $address;
    )*};
}

// How C learns those addresses. All but the first four are MPICH's, for its tools.
pointers! {
    MPI_F_STATUS_IGNORE = STATUS_IGNORE;
    MPI_F_STATUSES_IGNORE = STATUSES_IGNORE;
    MPI_F08_STATUS_IGNORE = F08_STATUS_IGNORE;
    MPI_F08_STATUSES_IGNORE = F08_STATUSES_IGNORE;
    MPIR_F_MPI_BOTTOM = BOTTOM;
    MPIR_F_MPI_IN_PLACE = IN_PLACE;
    MPIR_F_MPI_UNWEIGHTED = UNWEIGHTED;
    MPIR_F_MPI_WEIGHTS_EMPTY = WEIGHTS_EMPTY;
    MPIR_F_MPI_BUFFER_AUTOMATIC = AUTOMATIC;
    MPI_F_ERRCODES_IGNORE = ERRCODES_IGNORE;
}

/// Whether such a tool must call `mpirinitf_` first.
#[unsafe(no_mangle)]
static mut MPIR_F_NeedInit: i32 = 0;

/// Python loads libraries privately, so a Fortran one that came after mpi4py would keep common
/// blocks of its own, and its `MPI_IN_PLACE` would pass for data. This makes it find those above.
#[used]
#[unsafe(link_section = ".init_array")]
static SHARE_COMMON_BLOCKS: extern "C" fn() = {
    extern "C" fn share() {
        let mode = libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_GLOBAL;
        // SAFETY: the name is a C string, and nothing is loaded.
        unsafe { libc::dlopen(c"libmpi.so.12".as_ptr(), mode) };
    }
    share
};

#[inline(always)]
fn translate(address: *mut u8, bottom: *mut u8, in_place: *mut u8) -> *mut u8 {
    if address == bottom {
        null_mut()
    } else if address == in_place {
        abi::IN_PLACE
    } else {
        address
    }
}

#[inline(always)]
pub fn buffer(address: *mut u8) -> *mut u8 {
    translate(address, BOTTOM, IN_PLACE)
}

#[inline(always)]
pub(super) fn f08_buffer(address: *mut u8) -> *mut u8 {
    translate(address, F08_BOTTOM, F08_IN_PLACE)
}

/// A buffer for buffered sends.
pub fn attached(address: *mut u8) -> *mut u8 {
    if [AUTOMATIC, F08_AUTOMATIC].contains(&address) { abi::AUTOMATIC } else { buffer(address) }
}

/// What `mpi_f08` is told of a buffer that it has detached.
pub fn detached(address: usize) -> usize {
    if address == abi::AUTOMATIC.addr() { F08_AUTOMATIC.addr() } else { address }
}

#[inline(always)]
pub fn status(address: *mut RawStatus) -> *mut RawStatus {
    let at = address.cast();
    let is_ignored = at == STATUS_IGNORE
        || at == STATUSES_IGNORE
        || at == F08_STATUS_IGNORE
        || at == F08_STATUSES_IGNORE;
    if is_ignored { abi::STATUS_IGNORE } else { address }
}

pub fn weights(address: *mut i32) -> *mut i32 {
    if [UNWEIGHTED, F08_UNWEIGHTED].contains(&address.cast()) {
        ptr::from_ref(MPI_UNWEIGHTED).cast_mut()
    } else if [WEIGHTS_EMPTY, F08_WEIGHTS_EMPTY].contains(&address.cast()) {
        ptr::from_ref(MPI_WEIGHTS_EMPTY).cast_mut()
    } else {
        address
    }
}

pub fn errcodes(address: *mut i32) -> *mut i32 {
    let is_ignored = [ERRCODES_IGNORE, F08_ERRCODES_IGNORE].contains(&address.cast());
    if is_ignored { null_mut() } else { address }
}

/// Whether it is `MPI_ARGV_NULL` or `MPI_ARGVS_NULL`. Another ABI's layer passes C's.
pub(super) fn is_no_arguments(address: *mut u8) -> bool {
    [null_mut(), ARGV_NULL, ARGVS_NULL, F08_ARGV_NULL, F08_ARGVS_NULL].contains(&address)
}
