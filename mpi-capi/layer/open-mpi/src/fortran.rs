//! Fortran's special arguments, which are common blocks that are known by their addresses, and its
//! callbacks. The engine's Fortran entry points take C's special addresses too.

use mpi_layer::predefined::nothing;
use mpi_layer::{IN_PLACE, Passed, Value, Word, aliases};
use std::collections::BTreeSet;
use std::sync::{PoisonError, RwLock};

/// Each is exported with the size that programs expect, since their own copies replace it.
macro_rules! common_blocks {
    ($($name:ident $symbol:ident: $type:ty = $zero:expr;)*) => {$(
        #[unsafe(no_mangle)]
        static mut $symbol: $type = $zero;
        const $name: *mut u8 = (&raw mut $symbol).cast();
    )*};
}

common_blocks! {
    BOTTOM mpi_fortran_bottom_: i32 = 0;
    OWN_IN_PLACE mpi_fortran_in_place_: i32 = 0;
    STATUS_IGNORE mpi_fortran_status_ignore_: [u64; 3] = [0; 3];
    STATUSES_IGNORE mpi_fortran_statuses_ignore_: [u64; 3] = [0; 3];
    ERRCODES_IGNORE mpi_fortran_errcodes_ignore_: i32 = 0;
    ARGV_NULL mpi_fortran_argv_null_: u8 = 0;
    ARGVS_NULL mpi_fortran_argvs_null_: u8 = 0;
    UNWEIGHTED mpi_fortran_unweighted_: i32 = 0;
    WEIGHTS_EMPTY mpi_fortran_weights_empty_: i32 = 0;
}

#[unsafe(no_mangle)]
static mut MPI_F_STATUS_IGNORE: *mut u8 = STATUS_IGNORE;
#[unsafe(no_mangle)]
static mut MPI_F_STATUSES_IGNORE: *mut u8 = STATUSES_IGNORE;
#[unsafe(no_mangle)]
static mut MPI_F08_STATUS_IGNORE: *mut u8 = STATUS_IGNORE;
#[unsafe(no_mangle)]
static mut MPI_F08_STATUSES_IGNORE: *mut u8 = STATUSES_IGNORE;

/// Python loads libraries privately, so a Fortran one that came after mpi4py would keep common
/// blocks of its own, and its `MPI_IN_PLACE` would pass for data. This makes it find those above.
#[used]
#[unsafe(link_section = ".init_array")]
static SHARE_COMMON_BLOCKS: extern "C" fn() = {
    extern "C" fn share() {
        let mode = libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_GLOBAL;
        // SAFETY: the name is a C string, and nothing is loaded.
        unsafe { libc::dlopen(c"libmpi.so.40".as_ptr(), mode) };
    }
    share
};

#[inline(always)]
fn null_for<const N: usize>(address: Word, special: [*mut u8; N]) -> Word {
    if special.iter().any(|it| it.addr() == address) { 0 } else { address }
}

#[inline(always)]
pub fn buffer(address: Word) -> Word {
    if address == OWN_IN_PLACE.addr() { IN_PLACE } else { null_for(address, [BOTTOM]) }
}

#[inline(always)]
pub fn status(address: Word) -> Word {
    null_for(address, [STATUS_IGNORE, STATUSES_IGNORE])
}

pub fn errcodes(address: Word) -> Word {
    null_for(address, [ERRCODES_IGNORE])
}

pub fn arguments(address: Word) -> Word {
    null_for(address, [ARGV_NULL, ARGVS_NULL])
}

pub fn weights(address: Word) -> Word {
    mpi_layer::weights(address, [UNWEIGHTED.addr(), WEIGHTS_EMPTY.addr()])
}

/// Ends a call that does not reach the engine. `mpi_f08` passes null if `ierror` is left out.
///
/// # Safety
/// Rule 1 must hold for it.
pub unsafe fn finish(ierror: Word, code: i32) -> Word {
    // SAFETY: as the caller promised.
    unsafe { (ierror as *mut i32).as_mut() }.into_iter().for_each(|ierror| *ierror = code);
    0
}

/// The functions that Fortran has given to MPI, whose handles are integers.
static CALLBACKS: RwLock<BTreeSet<Word>> = RwLock::new(BTreeSet::new());

pub fn callback(function: Word) -> Word {
    CALLBACKS.write().unwrap_or_else(PoisonError::into_inner).insert(function);
    let null = [mpi_conversion_fn_null_ as _, __mpi_f08_callbacks_MOD_mpi_conversion_fn_null as _];
    null_for(function, null)
}

/// The engine's handle as a function of either language knows it.
pub fn given<Fortran: Value, C: Value>(function: Word, handle: i32) -> Word {
    match CALLBACKS.read().unwrap_or_else(PoisonError::into_inner).contains(&function) {
        true => Fortran::outward(handle).to_word(),
        false => C::outward(handle).to_word(),
    }
}

mpi_layer::attribute_callbacks!();
aliases!(nothing: mpi_f_sync_reg_ pmpi_f_sync_reg_ mpi_f_sync_reg_f08_ pmpi_f_sync_reg_f08_);
aliases!(nothing: mpi_conversion_fn_null_ __mpi_f08_callbacks_MOD_mpi_conversion_fn_null);
