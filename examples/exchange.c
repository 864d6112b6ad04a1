/* Ranks pass small messages round a ring: the job by which the simulator's speed is measured.
 * Usage: exchange [MESSAGES], which are shared among the ranks. */
#include <mpi.h>
#include <stdlib.h>

int main(int argc, char **argv) {
  int rank, ranks;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  int left = (rank + ranks - 1) % ranks, right = (rank + 1) % ranks;
  for (long round = 0, got; round < (argc > 1 ? atol(argv[1]) : 100) / ranks; round++) {
    MPI_Sendrecv(&round, 1, MPI_LONG, right, 0, &got, 1, MPI_LONG, left, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (got != round) MPI_Abort(MPI_COMM_WORLD, 99);
  }
  MPI_Finalize();
  return 0;
}
