//! Names a rank that exits without `MPI_Finalize`, where the launcher would not: Hydra ends such a
//! job with status 0 and no word.

use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use mpi_core::report::{Report, Verdict};

use crate::uplink::Uplink;

static WATCHED: OnceLock<Arc<Uplink>> = OnceLock::new();
static STATUS: AtomicI32 = AtomicI32::new(0);

/// This runs after all of the program's own exit handlers, any of which may still finalize. The
/// number puts it after the library's other destructors too.
#[used]
#[unsafe(link_section = ".fini_array.00101")]
static AT_THE_VERY_END: extern "C" fn() = report;

unsafe extern "C" {
    fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
}

pub(crate) fn watch(uplink: Arc<Uplink>) {
    extern "C" fn note_status(status: c_int, _: *mut c_void) {
        STATUS.store(status & 0xff, Relaxed);
    }
    if WATCHED.set(uplink).is_ok() {
        // SAFETY: the handler ignores its pointer, and the library is never unloaded.
        unsafe { on_exit(note_status, std::ptr::null_mut()) };
    }
}

extern "C" fn report() {
    let Some(uplink) = WATCHED.get().filter(|uplink| uplink.is_in_a_job()) else { return };
    let (who, status) = (uplink.who(), STATUS.load(Relaxed));
    let summary = format!("{who} exited with status {status} without calling MPI_Finalize");
    let advice = "A rank must end with MPI_Finalize or MPI_Abort.";
    uplink.tell(&Report::new(Verdict::RankFailed, summary).advice(advice));
    uplink.end_job(status.max(1));
}
