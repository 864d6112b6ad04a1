// What a C++ program that was built with Open MPI may import beyond the standard's functions.
#define OMPI_SKIP_MPICXX
#include "../interface/check.h"

#include <dlfcn.h>

#include <ios>

extern "C" int MPIX_Query_cuda_support(void), MPIX_Comm_revoke(MPI_Comm);
extern "C" int MPIX_Barrier_init(MPI_Comm, MPI_Info, MPI_Request *);

// The part of Open MPI 4's C++ bindings that its libmpi_cxx.so.40 defines.
namespace MPI {
struct Comm {
  Comm();
  void *functions;
  MPI_Comm handle;
};
struct Datatype {
  void Free();
  void *functions;
  MPI_Datatype handle;
};
}  // namespace MPI

int main() {
  CHECK(std::ios::sync_with_stdio(false));
  MPI_Init(nullptr, nullptr);
  MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
  MPI::Comm comm;
  MPI::Datatype type;
  MPI_Type_dup(MPI_INT, &type.handle);
  type.Free();
  CHECK(comm.handle == MPI_COMM_NULL && type.handle == MPI_DATATYPE_NULL);

  MPI_Request request;
  MPIX_Barrier_init(WORLD, MPI_INFO_NULL, &request);
  CHECK(!MPI_Start(&request) && !MPI_Wait(&request, MPI_STATUS_IGNORE) && !MPI_Request_free(&request));
  CHECK(MPIX_Query_cuda_support() == 0);
  FAILS(MPI_ERR_UNSUPPORTED_OPERATION, "MPIX_Comm_revoke", MPIX_Comm_revoke(WORLD));
  FAILS(MPI_ERR_UNSUPPORTED_OPERATION, "OMPI_COMM_TYPE_L2CACHE",
        MPI_Comm_split_type(WORLD, OMPI_COMM_TYPE_L2CACHE, 0, MPI_INFO_NULL, &comm.handle));
  CHECK(!MPI_Comm_split_type(WORLD, OMPI_COMM_TYPE_HOST, 0, MPI_INFO_NULL, &comm.handle));
  MPI_Comm_free(&comm.handle);
  FAILS(MPI_ERR_COMM, "not the handle", MPI_Barrier((MPI_Comm)&request));
  FAILS(MPI_ERR_RANK, "rank -1,", MPI_Send(nullptr, 0, MPI_INT, -1, 0, WORLD));
  CHECK(!dlsym(RTLD_DEFAULT, "MPIR_Dup_fn") && !dlsym(RTLD_DEFAULT, "mpipriv1_"));
  return finish();
}
