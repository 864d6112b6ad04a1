// libmpicxx.so.12: the C++ bindings that MPI 3.0 removed, for binaries that were built with MPICH's.
// Each function calls C's. No header is installed, so nothing new can be built on them.
// Read `objects.h` first. `xtask/src/library_names.rs` compiles this.

#include "objects.h"

#include "communicators.h"
#include "windows_and_files.h"

#include "constants.h"

#include "callbacks.h"

namespace MPI {

// Programs call this after each C call that fails, as well as for its own sake.
template <class Handle>
static void handle_error(Handle object, int code, int (*get)(Handle, MPI_Errhandler *),
                         int (*call)(Handle, int)) {
    MPI_Errhandler handler;
    if (get(object, &handler) != MPI_SUCCESS) return MPIR_Call_world_errhand(code);
    bool throws = handler == ERRORS_THROW_EXCEPTIONS;
    PMPI_Errhandler_free(&handler);
    if (throws) throw Exception(code);
    call(object, code);
}

void MPIR_Call_world_errhand(int code) {
    MPI_Errhandler handler;
    if (PMPI_Comm_get_errhandler(MPI_COMM_WORLD, &handler) != MPI_SUCCESS) return;
    PMPI_Errhandler_free(&handler);
    COMM_WORLD.Call_errhandler(code);
}
void Comm::Call_errhandler(int code) const {
    MPI_Comm comm = handle == MPI_COMM_NULL ? MPI_COMM_WORLD : handle;
    handle_error(comm, code, PMPI_Comm_get_errhandler, MPI_Comm_call_errhandler);
}
void Win::Call_errhandler(int code) const {
    if (handle == MPI_WIN_NULL) return MPIR_Call_world_errhand(code);
    handle_error(handle, code, PMPI_Win_get_errhandler, MPI_Win_call_errhandler);
}
void File::Call_errhandler(int code) const {
    handle_error(handle, code, PMPI_File_get_errhandler, MPI_File_call_errhandler);
}

// Programs call this before they ask a datatype for its name.
void MPIR_CXX_InitDatatypeNames() {
    static bool is_done;
    if (__atomic_exchange_n(&is_done, true, __ATOMIC_SEQ_CST)) return;
    PMPI_Type_set_name(BOOL, "MPI::BOOL");
    PMPI_Type_set_name(COMPLEX, "MPI::COMPLEX");
    PMPI_Type_set_name(DOUBLE_COMPLEX, "MPI::DOUBLE_COMPLEX");
    PMPI_Type_set_name(LONG_DOUBLE_COMPLEX, "MPI::LONG_DOUBLE_COMPLEX");
}

int Datatype::Pack_size(int count, const Comm &comm) const {
    int size = 0;
    comm.check(MPI_Pack_size(count, handle, comm, &size));
    return size;
}
void Datatype::Pack(const void *in, int count, void *out, int size, int &at,
                    const Comm &comm) const {
    comm.check(MPI_Pack(in, count, handle, out, size, &at, comm));
}
void Datatype::Unpack(const void *in, int size, void *out, int count, int &at,
                      const Comm &comm) const {
    comm.check(MPI_Unpack(in, size, &at, out, count, handle, comm));
}

Intracomm Intercomm::Merge(bool is_high) const
    MAKES(Intracomm, MPI_Intercomm_merge(handle, is_high, &result.handle))
Graphcomm Intracomm::Create_graph(int nodes, const int *index, const int *edges, bool reorder) const
    MAKES(Graphcomm, MPI_Graph_create(handle, nodes, index, edges, reorder, &result.handle))
Cartcomm Intracomm::Create_cart(int count, const int *sizes, const bool *periods, bool reorder) const
    MAKES(Cartcomm, MPI_Cart_create(handle, count, sizes, Array<int>(periods, count), reorder,
                                    &result.handle))
Intercomm Comm::Join(int socket) {
    Intercomm joined;
    MPI::check(MPI_Comm_join(socket, &joined.handle));
    return joined;
}
Intercomm Comm::Get_parent() {
    Intercomm parent;
    MPI::check(MPI_Comm_get_parent(&parent.handle));
    return parent;
}

void Init() { MPI_Init(nullptr, nullptr); }
void Init(int &argc, char **&argv) { MPI_Init(&argc, &argv); }
int Init_thread(int level) GIVES(int, MPI_Init_thread(nullptr, nullptr, level, &result))
int Init_thread(int &argc, char **&argv, int level)
    GIVES(int, MPI_Init_thread(&argc, &argv, level, &result))
void Finalize() { MPI_Finalize(); }
bool Is_initialized() GIVES(int, MPI_Initialized(&result))
bool Is_finalized() GIVES(int, MPI_Finalized(&result))
bool Is_thread_main() GIVES(int, MPI_Is_thread_main(&result))
int Query_thread() GIVES(int, MPI_Query_thread(&result))
void Get_version(int &major, int &minor) DOES(MPI_Get_version(&major, &minor))
void Get_processor_name(char *name, int &length) DOES(MPI_Get_processor_name(name, &length))
double Wtime() { return MPI_Wtime(); }
double Wtick() { return MPI_Wtick(); }
void Pcontrol(int level, ...) DOES(MPI_Pcontrol(level))

int Add_error_class() GIVES(int, MPI_Add_error_class(&result))
int Add_error_code(int of_class) GIVES(int, MPI_Add_error_code(of_class, &result))
void Add_error_string(int code, const char *text) DOES(MPI_Add_error_string(code, text))
int Get_error_class(int code) GIVES(int, MPI_Error_class(code, &result))
void Get_error_string(int code, char *text, int &length) DOES(MPI_Error_string(code, text, &length))

void *Alloc_mem(Aint size, const Info &info) {
    void *memory = nullptr;
    check(MPI_Alloc_mem(size, info, &memory));
    return memory;
}
void Free_mem(void *memory) DOES(MPI_Free_mem(memory))
Aint Get_address(const void *place) GIVES(Aint, MPI_Get_address(place, &result))
void Attach_buffer(void *buffer, int size) DOES(MPI_Buffer_attach(buffer, size))
int Detach_buffer(void *&buffer) GIVES(int, MPI_Buffer_detach(&buffer, &result))
void Compute_dims(int nodes, int count, int *sizes) DOES(MPI_Dims_create(nodes, count, sizes))

void Open_port(const Info &info, char *port) DOES(MPI_Open_port(info, port))
void Close_port(const char *port) DOES(MPI_Close_port(port))
void Lookup_name(const char *name, const Info &info, char *port)
    DOES(MPI_Lookup_name(name, info, port))
void Publish_name(const char *name, const Info &info, const char *port)
    DOES(MPI_Publish_name(name, info, port))
void Unpublish_name(const char *name, const Info &info, const char *port)
    DOES(MPI_Unpublish_name(name, info, port))

}
