/* Short collectives start with nothing from the heap, once they have been called. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { MOST = 16, ROUNDS = 10 };
#define WORLD MPI_COMM_WORLD

void *__libc_malloc(size_t);
static _Thread_local long taken;
void *malloc(size_t size) { return taken++, __libc_malloc(size); }

/* The least that any call took. An early message is copied to the heap, and to sleep or to wake a
 * sleeper allocates too, so each rank in turn calls while the others are outside MPI. */
#define COUNT(call, finish)                                        \
  do {                                                             \
    long least = 1000;                                             \
    for (int round = 0; round < ROUNDS * ranks; round++) {         \
      MPI_Barrier(WORLD);                                          \
      usleep(round % ranks == rank ? 300 : 1000);                  \
      long before = taken;                                         \
      call;                                                        \
      if (taken - before < least) least = taken - before;          \
      finish;                                                      \
    }                                                              \
    if (least) printf("rank %d: %ld in %s\n", rank, least, #call); \
  } while (0)
/* Among more ranks, a blocking call may always have to sleep. */
#define BOTH(name, Name, ...)                               \
  if (ranks == 2) COUNT(MPI_##Name(__VA_ARGS__), (void)0); \
  COUNT(MPI_I##name(__VA_ARGS__, &request), MPI_Wait(&request, MPI_STATUS_IGNORE))

int main(int argc, char **argv) {
  int rank, ranks, out[MOST] = {0}, in[MOST], ones[MOST], places[MOST], periodic = 1;
  MPI_Request request;
  MPI_Comm ring;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(WORLD, &rank), MPI_Comm_size(WORLD, &ranks);
  MPI_Cart_create(WORLD, 1, &ranks, &periodic, 0, &ring);
  if (!taken) puts("the library's allocations are not seen");
  for (int at = 0; at < MOST; at++) ones[at] = 1, places[at] = at;
  BOTH(barrier, Barrier, WORLD);
  BOTH(bcast, Bcast, in, 1, MPI_INT, 1, WORLD);
  BOTH(gather, Gather, out, 1, MPI_INT, in, 1, MPI_INT, 1, WORLD);
  BOTH(gatherv, Gatherv, out, 1, MPI_INT, in, ones, places, MPI_INT, 1, WORLD);
  BOTH(scatter, Scatter, out, 1, MPI_INT, in, 1, MPI_INT, 1, WORLD);
  BOTH(scatterv, Scatterv, out, ones, places, MPI_INT, in, 1, MPI_INT, 1, WORLD);
  BOTH(allgather, Allgather, out, 1, MPI_INT, in, 1, MPI_INT, WORLD);
  BOTH(allgatherv, Allgatherv, out, 1, MPI_INT, in, ones, places, MPI_INT, WORLD);
  BOTH(alltoall, Alltoall, out, 1, MPI_INT, in, 1, MPI_INT, WORLD);
  BOTH(alltoallv, Alltoallv, out, ones, places, MPI_INT, in, ones, places, MPI_INT, WORLD);
  BOTH(reduce, Reduce, out, in, 1, MPI_INT, MPI_SUM, 1, WORLD);
  BOTH(allreduce, Allreduce, out, in, 1, MPI_INT, MPI_SUM, WORLD);
  BOTH(reduce_scatter, Reduce_scatter, out, in, ones, MPI_INT, MPI_SUM, WORLD);
  BOTH(reduce_scatter_block, Reduce_scatter_block, out, in, 1, MPI_INT, MPI_SUM, WORLD);
  BOTH(scan, Scan, out, in, 1, MPI_INT, MPI_SUM, WORLD);
  BOTH(exscan, Exscan, out, in, 1, MPI_INT, MPI_SUM, WORLD);
  BOTH(neighbor_alltoall, Neighbor_alltoall, out, 1, MPI_INT, in, 1, MPI_INT, ring);
  MPI_Comm_free(&ring);
  MPI_Finalize();
  if (rank == 0) puts("done");
  return 0;
}
