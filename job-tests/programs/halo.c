/* Wrong on purpose, for the picture; needs 42 ranks or more. Neighbours on a line trade edges, and
 * in the last step rank 41 sends to its left with the wrong tag, then waits for the answer. */
#include <mpi.h>

int main(int argc, char **argv) {
  int rank, ranks, edge = 0, steps = 3;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  for (int step = 0; step < steps; step++) {
    int peer = (rank + step) % 2 ? rank - 1 : rank + 1;
    if (peer < 0 || peer == ranks) continue;
    if (peer < rank) MPI_Send(&edge, 1, MPI_INT, peer, rank == 41 && step == steps - 1 ? 9 : step, MPI_COMM_WORLD);
    MPI_Recv(&edge, 1, MPI_INT, peer, step, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (peer > rank) MPI_Send(&edge, 1, MPI_INT, peer, step, MPI_COMM_WORLD);
  }
  MPI_Finalize();
  return 0;
}
