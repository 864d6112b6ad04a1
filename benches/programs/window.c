/* Ranks put numbers round a ring between fences, and load what arrives: the job by which the
 * simulator's checks of windows are timed. */
#include <mpi.h>

int main(int argc, char **argv) {
  int rank, ranks;
  long *cell;
  MPI_Win window;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  MPI_Win_allocate(sizeof *cell, sizeof *cell, MPI_INFO_NULL, MPI_COMM_WORLD, &cell, &window);
  for (long round = 0; round < 25; round++) {
    MPI_Win_fence(0, window);
    MPI_Put(&round, 1, MPI_LONG, (rank + 1) % ranks, 0, 1, MPI_LONG, window);
    MPI_Win_fence(0, window);
    if (*cell != round) MPI_Abort(MPI_COMM_WORLD, 99);
  }
  MPI_Win_free(&window);
  MPI_Finalize();
  return 0;
}
