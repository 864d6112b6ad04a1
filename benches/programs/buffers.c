/* The ring of examples/exchange.c with calls that do not block, so that its buffers are in use
 * while the program runs: the job by which the simulator's checks of messages are timed. */
#include <mpi.h>

int main(int argc, char **argv) {
  int rank, ranks;
  MPI_Request requests[2];
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  for (long round = 0, got; round < 25; round++) {
    MPI_Irecv(&got, 1, MPI_LONG, (rank + ranks - 1) % ranks, 0, MPI_COMM_WORLD, &requests[0]);
    MPI_Isend(&round, 1, MPI_LONG, (rank + 1) % ranks, 0, MPI_COMM_WORLD, &requests[1]);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    if (got != round) MPI_Abort(MPI_COMM_WORLD, 99);
  }
  MPI_Finalize();
  return 0;
}
