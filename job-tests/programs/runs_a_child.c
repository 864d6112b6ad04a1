/* Usage: runs_a_child [COMMAND]. Rank 0 runs COMMAND while it is in the job. */
#include <mpi.h>
#include <stdlib.h>

int main(int argc, char **argv) {
  int rank;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  if (rank == 0 && argc > 1 && system(argv[1]) == -1) return 1;
  MPI_Barrier(MPI_COMM_WORLD);
  return MPI_Finalize();
}
