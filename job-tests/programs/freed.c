/* On 3 ranks of one machine. Rank 1 is stopped in MPI_Finalize, with freed receives from rank 2, to
 * which it has never sent. It wakes once rank 2 has had time to leave. Prints "100 arrived".
 * The pauses only make that order likely: the result is the same in any. */
#include <assert.h>
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MESSAGES = 100, PAUSE = 300000 };
#define WORLD MPI_COMM_WORLD

int main(int argc, char **argv) {
  static char got[MESSAGES + 1];
  int rank, receiver = getpid();
  MPI_Request request;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(WORLD, &rank);
  if (rank != 1) MPI_Recv(&receiver, 1, MPI_INT, rank == 0 ? 1 : 0, 0, WORLD, MPI_STATUS_IGNORE);
  if (rank != 2) MPI_Send(&receiver, 1, MPI_INT, rank == 0 ? 2 : 0, 0, WORLD);
  assert(receiver > 1);
  for (int at = 0; rank == 1 && at < MESSAGES; at++)
    MPI_Irecv(&got[at], 1, MPI_CHAR, 2, 0, WORLD, &request), MPI_Request_free(&request);
  if (rank == 2) {
    usleep(PAUSE), kill(receiver, SIGSTOP), usleep(PAUSE / 10);
    /* The child that wakes it runs a new program, so that it holds none of this rank's memory. */
    char wake[64];
    sprintf(wake, "(sleep 0.3; kill -CONT %d) &", receiver);
    assert(system(wake) == 0);
    for (int at = 0; at < MESSAGES; at++) MPI_Send("x", 1, MPI_CHAR, 1, 0, WORLD);
  }
  MPI_Finalize();
  if (rank == 1) printf("%zu arrived\n", strlen(got));
  return 0;
}
