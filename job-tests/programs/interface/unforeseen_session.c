/* Starts a session after MPI_Finalize as a plug-in would: the executable does not name the call. */
#include "check.h"
#include <dlfcn.h>

int main(int argc, char **argv) {
  int (*start)(MPI_Info, MPI_Errhandler, MPI_Session *);
  MPI_Session session;
  MPI_Init(&argc, &argv);
  MPI_Finalize();
  *(void **)&start = dlsym(dlopen(NULL, RTLD_LAZY), "MPI_Session_init");
  FAILS(MPI_ERR_OTHER, "has left the job", start(MPI_INFO_NULL, MPI_ERRORS_RETURN, &session));
  puts("ok");
  return 0;
}
