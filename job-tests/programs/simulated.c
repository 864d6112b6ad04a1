/* What real programs do that a simulator must cope with. Usage: simulated CASE [ARGUMENT]; 2 ranks. */
#include <mpi.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define WORLD MPI_COMM_WORLD
#define IS(name) (!strcmp(argv[1], name))

static int rank;

static void *receive(void *tag) {
  MPI_Recv(NULL, 0, MPI_INT, 1 - rank, (int)(long)tag, WORLD, MPI_STATUS_IGNORE);
  return NULL;
}

static void *send(void *tag) {
  MPI_Ssend(NULL, 0, MPI_INT, 1 - rank, (int)(long)tag, WORLD);
  return NULL;
}

int main(int argc, char **argv) {
  int provided, number = 0;
  if (IS("early-exit")) return 3;
  FILE *opened = IS("open-file") ? fopen(argv[2], "r") : stdin;
  MPI_Init_thread(&argc, &argv, IS("threads") ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, &provided);
  MPI_Comm_rank(WORLD, &rank);
  if (IS("crash") && rank == 1) raise(SIGSEGV);
  if (IS("abort") && rank == 1) MPI_Abort(WORLD, 42);
  if (IS("no-finalize") && rank == 1) return 0;
  if (IS("stop") && rank == 1) raise(SIGSTOP);
  if (IS("pause") && rank == 1) pause();
  if ((IS("input") || IS("open-file")) && rank == 0)
    if (fscanf(opened, "%d", &number) != 1 || number != 17) MPI_Abort(WORLD, 5);
  if (IS("tag")) {
    /* The tag comes from outside, as if from the real clock or a random number. */
    if (rank == 0) send((void *)atol(getenv("TAG")));
    else receive((void *)MPI_ANY_TAG);
  }
  if (IS("wait-for-file")) {
    /* Rank 0's message must move while rank 0 waits outside MPI. */
    MPI_Request request;
    if (rank == 0) {
      MPI_Isend(NULL, 0, MPI_INT, 1, 0, WORLD, &request);
      while (unlink(argv[2])) usleep(1000);
      MPI_Wait(&request, MPI_STATUS_IGNORE);
    } else {
      receive(0);
      fclose(fopen(argv[2], "w"));
    }
  }
  if (IS("threads")) {
    pthread_t threads[2];
    pthread_create(&threads[0], NULL, receive, 0);
    pthread_create(&threads[1], NULL, send, (void *)atol(argv[2]));
    for (int at = 0; at < 2; at++) pthread_join(threads[at], NULL);
  }
  MPI_Barrier(WORLD);
  MPI_Finalize();
  return IS("late-failure") && rank == 1 ? 4 : 0;
}
