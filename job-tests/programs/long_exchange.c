/* Pairs of ranks swap a message so long that it is copied across processes on any processor. */
#include <assert.h>
#include <mpi.h>
#include <stdio.h>

enum { WORDS = (9 << 20) / sizeof(int) + 1 };
static int out[WORDS], in[WORDS];

int main(int argc, char **argv) {
  int rank;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  for (int at = 0; at < WORDS; at++) out[at] = 2 * at + rank;
  MPI_Sendrecv(out, WORDS, MPI_INT, rank ^ 1, 0, in, WORDS, MPI_INT, rank ^ 1, 0, MPI_COMM_WORLD,
               MPI_STATUS_IGNORE);
  for (int at = 0; at < WORDS; at++) assert(in[at] == 2 * at + (rank ^ 1));
  if (rank == 0) puts("ok");
  return MPI_Finalize();
}
