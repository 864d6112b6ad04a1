/* Says how many ranks there are, and which library it runs on. */
#include <mpi.h>
#include <stdio.h>

int main(int argc, char **argv) {
  int ranks, length;
  char library[MPI_MAX_LIBRARY_VERSION_STRING];
  MPI_Init(&argc, &argv);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  MPI_Get_library_version(library, &length);
  printf("%d ranks on %s\n", ranks, library);
  return MPI_Finalize();
}
