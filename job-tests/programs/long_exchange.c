/* Pairs of ranks pass messages so long that they are copied across processes on any processor:
 * one from odd to even, of which the sender writes half, and then one each way at once. */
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
  if (rank % 2) MPI_Send(out, WORDS, MPI_INT, rank ^ 1, 0, MPI_COMM_WORLD);
  else MPI_Recv(in, WORDS, MPI_INT, rank ^ 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  for (int at = 0; at < WORDS; in[at++] = 0) assert(rank % 2 || in[at] == 2 * at + (rank ^ 1));
  MPI_Sendrecv(out, WORDS, MPI_INT, rank ^ 1, 0, in, WORDS, MPI_INT, rank ^ 1, 0, MPI_COMM_WORLD,
               MPI_STATUS_IGNORE);
  for (int at = 0; at < WORDS; at++) assert(in[at] == 2 * at + (rank ^ 1));
  if (rank == 0) puts("ok");
  return MPI_Finalize();
}
