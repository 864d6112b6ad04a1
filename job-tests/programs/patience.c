/* Long waits on real fabrics. Usage: patience CASE SECONDS. The correct cases print "ok". */
#include <mpi.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int rank, ranks, seconds, value;

static void receive_from(int source) { MPI_Recv(&value, 1, MPI_INT, source, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE); }
static void send_to(int dest) { MPI_Send(&rank, 1, MPI_INT, dest, 0, MPI_COMM_WORLD); }

/* Each rank waits for the one before it, and the first is late. */
static void late_sender(void) {
  if (rank == 0) sleep(seconds);
  else receive_from(MPI_ANY_SOURCE);
  if (rank + 1 < ranks) send_to(rank + 1);
}

static void *send_later(void *unused) {
  sleep(seconds);
  send_to(1);
  return unused;
}

/* The main threads of ranks 0 and 1 wait for each other until a second thread sends. */
static void late_thread(void) {
  pthread_t thread;
  if (rank == 0) pthread_create(&thread, NULL, send_later, NULL);
  if (rank < 2) receive_from(1 - rank);
  if (rank == 1) send_to(0);
  if (rank == 0) pthread_join(thread, NULL);
}

/* Rank 0 polls for a message that never comes, gives up, and only then serves rank 1. */
static void poll_then_give_up(void) {
  int arrived;
  for (double end = MPI_Wtime() + seconds; rank == 0 && MPI_Wtime() < end; usleep(1000))
    MPI_Iprobe(1, 0, MPI_COMM_WORLD, &arrived, MPI_STATUS_IGNORE);
  if (rank == 0) send_to(1);
  if (rank == 1) receive_from(0);
}

/* Wrong: the last two ranks wait for each other, while the others work and write to them. */
static void cycle_among_workers(void) {
  if (rank >= ranks - 2) return receive_from(2 * ranks - 3 - rank);
  printf("rank %d works\n", rank);
  fflush(stdout);
  for (double end = MPI_Wtime() + seconds; MPI_Wtime() < end; usleep(20000))
    MPI_Send(&rank, 1, MPI_INT, ranks - 1, 5, MPI_COMM_WORLD);
}

static void *receive_in_vain(void *unused) {
  int never;
  MPI_Recv(&never, 1, MPI_INT, 1 - rank, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  return unused;
}

/* Wrong: every thread of ranks 0 and 1 waits. */
static void all_threads_wait(void) {
  pthread_t thread;
  pthread_create(&thread, NULL, receive_in_vain, NULL);
  receive_from(1 - rank);
}

int main(int argc, char **argv) {
  int provided;
  if (argc != 3) return 2;
  MPI_Init_thread(&argc, &argv, strstr(argv[1], "thread") ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, &provided);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  seconds = atoi(argv[2]);
  if (!strcmp(argv[1], "late_sender")) late_sender();
  else if (!strcmp(argv[1], "late_thread")) late_thread();
  else if (!strcmp(argv[1], "poll_then_give_up")) poll_then_give_up();
  else if (!strcmp(argv[1], "cycle_among_workers")) cycle_among_workers();
  else if (!strcmp(argv[1], "all_threads_wait")) all_threads_wait();
  else return 2;
  MPI_Finalize();
  if (rank == 0) puts("ok");
  return 0;
}
