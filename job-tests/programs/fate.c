/* Usage: fate WHAT. The last rank does WHAT, and the others wait for a message from it.
 * WHAT is: gate (send it once the file $GATE exists), crash, exit, return, abort, late-status,
 * exec, thread-exit, at-exit (all finalize in an exit handler), or none, where every rank
 * just prints its place. Rank 0 prints "started" once all are past MPI_Init. */
#include <mpi.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void finalize(void) { MPI_Finalize(); }

int main(int argc, char **argv) {
  int rank, ranks, sum, length, *program, is_set;
  char host[MPI_MAX_PROCESSOR_NAME], library[MPI_MAX_LIBRARY_VERSION_STRING];
  const char *what = argv[1];
  if (!strcmp(what, "at-exit")) return atexit(finalize), MPI_Init(&argc, &argv);
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
  if (!strcmp(what, "none")) {
    MPI_Get_processor_name(host, &length);
    MPI_Get_library_version(library, &length);
    MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_APPNUM, &program, &is_set);
    printf("%d/%d on %s: sum %d, program %d, %.4s\n", rank, ranks, host, sum, is_set ? *program : 0, library);
    return MPI_Finalize();
  }
  if (rank == 0) puts("started"), fflush(stdout);
  MPI_Barrier(MPI_COMM_WORLD);

  if (rank == ranks - 1) {
    if (!strcmp(what, "crash")) raise(SIGSEGV);
    if (!strcmp(what, "exit")) exit(3);
    if (!strcmp(what, "return")) return 0;
    if (!strcmp(what, "exec")) execlp("sleep", "sleep", "600", NULL);
    if (!strcmp(what, "thread-exit")) pthread_exit(NULL);
    if (!strcmp(what, "abort")) MPI_Abort(MPI_COMM_WORLD, 42);
    if (!strcmp(what, "gate"))
      while (!getenv("GATE") || access(getenv("GATE"), F_OK)) usleep(10000);
    for (int to = 0; to < rank; to++) MPI_Send(&rank, 1, MPI_INT, to, 5, MPI_COMM_WORLD);
  } else {
    MPI_Recv(&sum, 1, MPI_INT, ranks - 1, 5, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  }
  MPI_Finalize();
  if (rank == ranks - 1) return strcmp(what, "late-status") ? 0 : 7;
  if (!strcmp(what, "late-status")) usleep(300000);
  puts("finished");
  return 0;
}
