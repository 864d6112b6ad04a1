/* Uses threads as far as a level allows. Usage: threads 0|1|2|3, on 2 ranks. Prints "ok". */
#include <assert.h>
#include <mpi.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { THREADS = 4, ROUNDS = 30, LARGEST = 300000 };
static int rank;
static MPI_Comm own[THREADS];

/* Blocks in MPI, so under MPI_THREAD_MULTIPLE one thread's wait must not keep another out. */
static void *ping_pong(void *argument) {
  static const int sizes[] = {8, 9000, LARGEST};
  int thread = (int)(long)argument, sum;
  char *bytes = malloc(LARGEST);
  for (int round = 0; round < ROUNDS; round++) {
    int size = sizes[round % 3];
    char mark = thread * ROUNDS + round;
    memset(bytes, rank == 0 ? mark : ~mark, size);
    if (rank == 0) MPI_Ssend(bytes, size, MPI_CHAR, 1, thread, MPI_COMM_WORLD), memset(bytes, ~mark, size);
    MPI_Recv(bytes, size, MPI_CHAR, 1 - rank, thread, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (rank == 1) MPI_Send(bytes, size, MPI_CHAR, 0, thread, MPI_COMM_WORLD);
    for (int at = 0; at < size; at++) assert(bytes[at] == mark);
    MPI_Allreduce(&thread, &sum, 1, MPI_INT, MPI_SUM, own[thread]);
    assert(sum == 2 * thread);
  }
  free(bytes);
  return NULL;
}

static void *is_not_main(void *unused) {
  int is_main;
  MPI_Is_thread_main(&is_main);
  assert(!is_main);
  return unused;
}

int main(int argc, char **argv) {
  static const int levels[] = {MPI_THREAD_SINGLE, MPI_THREAD_FUNNELED, MPI_THREAD_SERIALIZED, MPI_THREAD_MULTIPLE};
  int level = levels[atoi(argv[1])], provided, queried, is_main;
  pthread_t threads[THREADS];
  MPI_Init_thread(&argc, &argv, level, &provided);
  MPI_Query_thread(&queried);
  MPI_Is_thread_main(&is_main);
  assert(provided >= level && queried == provided && is_main);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  for (int thread = 0; thread < THREADS; thread++) MPI_Comm_dup(MPI_COMM_WORLD, &own[thread]);

  if (level == MPI_THREAD_FUNNELED) pthread_create(&threads[0], NULL, is_not_main, NULL);
  for (long thread = 0; thread < THREADS; thread++) {
    if (level < MPI_THREAD_SERIALIZED) ping_pong((void *)thread);
    else pthread_create(&threads[thread], NULL, ping_pong, (void *)thread);
    if (level == MPI_THREAD_SERIALIZED) pthread_join(threads[thread], NULL);
  }
  if (level == MPI_THREAD_FUNNELED) pthread_join(threads[0], NULL);
  for (int thread = 0; level == MPI_THREAD_MULTIPLE && thread < THREADS; thread++) pthread_join(threads[thread], NULL);

  MPI_Finalize();
  if (rank == 0) puts("ok");
  return 0;
}
