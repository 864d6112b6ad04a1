/* Every other rank sends rank 0 COUNT messages of BYTES. Usage: flood CASE COUNT BYTES.
 *   unexpected  rank 0 receives none until all have been sent
 *   reversed    the same, with a tag for each, and the last is received first
 *   slow        rank 0 takes them from any source, with pauses
 * Each rank prints by how many KiB its peak memory grew, and the seconds it took. */
#include <assert.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

static long peak_kib(void) {
  struct rusage usage;
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_maxrss;
}

int main(int argc, char **argv) {
  int rank, ranks, count = atoi(argv[2]), bytes = atoi(argv[3]);
  int slow = !strcmp(argv[1], "slow"), reversed = !strcmp(argv[1], "reversed");
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  int *message = calloc(1, bytes), *taken = calloc(ranks, sizeof(int));
  long before = peak_kib();
  double began = MPI_Wtime();

  for (int number = 0; rank > 0 && number < count; number++) {
    *message = number;
    MPI_Send(message, bytes, MPI_BYTE, 0, reversed ? number : 0, MPI_COMM_WORLD);
  }
  if (!slow) MPI_Barrier(MPI_COMM_WORLD);
  for (int at = 0; rank == 0 && at < count * (ranks - 1); at++) {
    MPI_Status status;
    int last = count - 1 - at / (ranks - 1);
    /* Looking for another message lets the flood in. */
    for (int look = 0, found; slow && at % 2000 == 0 && look < 200; look++, usleep(50))
      MPI_Iprobe(MPI_ANY_SOURCE, 1, MPI_COMM_WORLD, &found, MPI_STATUS_IGNORE);
    MPI_Recv(message, bytes, MPI_BYTE, MPI_ANY_SOURCE, reversed ? last : 0, MPI_COMM_WORLD, &status);
    assert(*message == (reversed ? last : taken[status.MPI_SOURCE]++));
  }
  MPI_Barrier(MPI_COMM_WORLD);
  printf("%d %ld %.3f\n", rank, peak_kib() - before, MPI_Wtime() - began);
  return MPI_Finalize();
}
