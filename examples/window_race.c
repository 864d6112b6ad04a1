/* Rank 0 reads its window in the epoch in which rank 1 puts there. For 2 ranks. */
#include <mpi.h>

int main(int argc, char **argv) {
  int rank, cell = 0, answer = 42;
  MPI_Win window;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Win_create(&cell, sizeof cell, sizeof cell, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
  MPI_Win_fence(0, window);
  if (rank == 1) MPI_Put(&answer, 1, MPI_INT, 0, 0, 1, MPI_INT, window);
  if (rank == 0) answer = cell;
  MPI_Win_fence(0, window);
  MPI_Win_free(&window);
  MPI_Finalize();
  return 0;
}
