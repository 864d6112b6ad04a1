//! What the library does for a process from the moment that it is loaded.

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
        crate::checks::on_load();
    }
    on_load
};

mpi_layer::aliases!(mpi_layer::predefined::sync_with_stdio: _ZNSt8ios_base15sync_with_stdioEb);
