/* Transfers while a rank is not in MPI. Usage: progress CASE, on 2 ranks of one machine. Prints "ok".
 * The ranks also signal each other, so a case that fails hangs, and none depends on timing. */
#include <assert.h>
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { LARGE = 4719952, SMALL_ONES = 50000 };
static int rank, pids[2];
static char large[LARGE];
static volatile sig_atomic_t signalled;

static void on_signal(int number) { signalled = number; }

static void start_large(MPI_Request *request) {
  memset(large, rank == 0 ? 'x' : 0, LARGE);
  if (rank == 0) MPI_Issend(large, LARGE, MPI_CHAR, 1, 1, MPI_COMM_WORLD, request);
  else MPI_Irecv(large, LARGE, MPI_CHAR, 0, 1, MPI_COMM_WORLD, request);
}

static void finish_large(MPI_Request *request) {
  MPI_Wait(request, MPI_STATUS_IGNORE);
  for (int at = 0; at < LARGE; at++) assert(large[at] == 'x');
}

/* The rank `busy` starts its side first, and calls nothing until the other side has completed. */
static void while_computing(int busy) {
  MPI_Request request;
  if (rank != busy) usleep(50000);
  start_large(&request);
  while (rank == busy && !signalled) continue;
  finish_large(&request);
  if (rank != busy) kill(pids[busy], SIGUSR1);
}

static int is_stopped(int pid) {
  char path[64], state = 0;
  sprintf(path, "/proc/%d/stat", pid);
  FILE *stat = fopen(path, "r");
  assert(fscanf(stat, "%*d %*s %c", &state) == 1);
  fclose(stat);
  return state == 'T';
}

/* A stopped receiver gives no credit and takes nothing, and only the sender will wake it. */
static void stopped_receiver(void) {
  static MPI_Request requests[SMALL_ONES];
  static int numbers[SMALL_ONES][64];
  MPI_Request request;
  int done;
  if (rank == 1) raise(SIGSTOP);
  while (rank == 0 && !is_stopped(pids[1])) usleep(1000);
  for (int at = 0; at < SMALL_ONES; at++) {
    if (rank == 0) {
      numbers[at][0] = at;
      MPI_Isend(numbers[at], 64, MPI_INT, 1, 0, MPI_COMM_WORLD, &requests[at]);
      MPI_Test(&requests[at], &done, MPI_STATUS_IGNORE);
    } else {
      MPI_Recv(numbers[0], 64, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
      assert(numbers[0][0] == at);
    }
  }
  start_large(&request);
  if (rank == 0) {
    MPI_Test(&request, &done, MPI_STATUS_IGNORE);
    assert(!done && is_stopped(pids[1]));
    kill(pids[1], SIGCONT);
    MPI_Waitall(SMALL_ONES, requests, MPI_STATUSES_IGNORE);
  }
  finish_large(&request);
}

/* Children write to a buffer in flight, exit normally, or hold the rank's sockets past its end. */
static void with_children(void) {
  for (int round = 0; round < 5; round++) {
    MPI_Request request;
    int status;
    start_large(&request);
    pid_t child = fork();
    if (child == 0) memset(large, 'c', LARGE), exit(5);
    assert(WEXITSTATUS(system("exit 6")) == 6);
    finish_large(&request);
    assert(waitpid(child, &status, 0) == child && WIFEXITED(status) && WEXITSTATUS(status) == 5);
  }
  if (fork() == 0) close(1), close(2), pause();
}

int main(int argc, char **argv) {
  int pid = getpid();
  signal(SIGUSR1, on_signal);
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Allgather(&pid, 1, MPI_INT, pids, 1, MPI_INT, MPI_COMM_WORLD);
  MPI_Barrier(MPI_COMM_WORLD);
  if (!strcmp(argv[1], "sender-computes")) while_computing(0);
  else if (!strcmp(argv[1], "receiver-computes")) while_computing(1);
  else if (!strcmp(argv[1], "stopped-receiver")) stopped_receiver();
  else if (!strcmp(argv[1], "children")) with_children();
  else return 2;
  MPI_Finalize();
  if (rank == 0) puts("ok");
  return 0;
}
