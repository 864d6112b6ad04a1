//! What the library does for a process from the moment that it is loaded.

use std::sync::atomic::{AtomicBool, Ordering};

#[global_allocator]
static ALLOCATOR: mpi_runtime::Allocator = mpi_runtime::Allocator;

/// A program may print, or crash, before it calls `MPI_Init`.
#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = {
    extern "C" fn on_load() {
        mpi_runtime::Allocator::prepare();
        mpi_runtime::streams::buffer_by_line();
        mpi_runtime::crash::watch();
    }
    on_load
};

/// Takes the place of libstdc++'s `std::ios_base::sync_with_stdio`, which would give `std::cout`
/// a buffer that nothing outside C++ can flush. The standard allows the streams but does not
/// require them to part from C's, so they stay as they are.
#[unsafe(export_name = "_ZNSt8ios_base15sync_with_stdioEb")]
pub extern "C" fn sync_with_stdio(sync: bool) -> bool {
    static IS_SYNCHRONISED: AtomicBool = AtomicBool::new(true);
    IS_SYNCHRONISED.fetch_and(sync, Ordering::Relaxed)
}
