/* For `mpiexec --record`. What the environment asks for changes only the timing, and a replay has
 * none of it.
 *
 *   answers ROUNDS END   Rank 0 hears from the others through every call that MPI leaves open, and
 *                        prints a hash of all answers. END is `finish` or `crash`. With $HOLD it
 *                        first sleeps for good.
 *   flood COUNT          Rank 0 takes so many messages from each of the others, from any source.
 *   race                 Wrong on purpose; needs 3 ranks. It hangs if rank 1's answer is late.
 *   crossed BYTES        Wrong on purpose: ranks 0 and 1 both send before they receive.
 *   timed                Rank 0 probes for a given time, and then takes two wildcards. */
#include <linux/tcp.h>
#include <mpi.h>
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#define WORLD MPI_COMM_WORLD
enum { MOST = 80, KINDS = 12, LONG = 1 << 20 };

static int rank, size;
static unsigned long long hash;
static char bulk[LONG];

static void note(long answer) { hash = (hash ^ (unsigned long long)answer) * 1099511628211ULL + 1; }

static void hear(int kind, int count) {
  int values[MOST], places[MOST], flag, index, done = 0;
  MPI_Request requests[MOST];
  MPI_Status status, statuses[MOST];
  MPI_Message message;
  for (int at = 0; kind >= 4 && at < count; at++)
    MPI_Irecv(&values[at], 1, MPI_INT, kind % 2 ? MPI_ANY_SOURCE : 1 + at % (size - 1), kind, WORLD,
              &requests[at]);
  while (done < count) {
    flag = 1, index = 0;
    switch (kind) {
    case 0: MPI_Recv(values, 1, MPI_INT, MPI_ANY_SOURCE, kind, WORLD, &status); break;
    case 1: MPI_Probe(MPI_ANY_SOURCE, kind, WORLD, &status); break;
    case 2: MPI_Iprobe(MPI_ANY_SOURCE, kind, WORLD, &flag, &status); break;
    case 3: MPI_Improbe(MPI_ANY_SOURCE, kind, WORLD, &flag, &message, &status); break;
    case 4: MPI_Waitany(count, requests, &index, &status); break;
    case 5: MPI_Testany(count, requests, &index, &flag, &status); break;
    case 6: MPI_Waitsome(count, requests, &flag, places, statuses); break;
    case 7: MPI_Testsome(count, requests, &flag, places, statuses); break;
    case 8: MPI_Test(&requests[done], &flag, &status); break;
    case 9: MPI_Testall(count, requests, &flag, statuses), flag *= count; break;
    case 10: MPI_Request_get_status(requests[done], &flag, &status); break;
    default: MPI_Request_get_status_any(count, requests, &index, &flag, &status);
    }
    int is_many = kind == 6 || kind == 7 || kind == 9;
    note(flag), note(index), done += flag;
    for (int at = 0; at < flag; at++) {
      note(is_many ? statuses[at].MPI_SOURCE : status.MPI_SOURCE);
      if (kind == 6 || kind == 7) note(places[at]);
    }
    if (flag && (kind == 1 || kind == 2))
      MPI_Recv(values, 1, MPI_INT, status.MPI_SOURCE, kind, WORLD, &status);
    if (flag && kind == 3) MPI_Mrecv(values, 1, MPI_INT, &message, &status);
    if (flag && kind >= 10) MPI_Wait(&requests[kind == 10 ? done - 1 : index], &status);
  }
}

static void speak(int kind, int count) {
  for (int at = 0, flag; at < count; at++) {
    MPI_Request request;
    (at % 2 ? MPI_Issend : MPI_Isend)(&rank, 1, MPI_INT, 0, kind, WORLD, &request);
    do MPI_Test(&request, &flag, MPI_STATUS_IGNORE), note(flag);
    while (!flag);
  }
}

/* Whether a message is in time for a wildcard that is cancelled. */
static void cancel(void) {
  int value, is_cancelled = 1;
  MPI_Request request;
  MPI_Status status;
  if (rank == 1) MPI_Send(&rank, 1, MPI_INT, 0, KINDS, WORLD);
  if (rank != 0) return;
  MPI_Irecv(&value, 1, MPI_INT, MPI_ANY_SOURCE, KINDS, WORLD, &request);
  MPI_Cancel(&request), MPI_Wait(&request, &status), MPI_Test_cancelled(&status, &is_cancelled);
  if (is_cancelled) MPI_Recv(&value, 1, MPI_INT, 1, KINDS, WORLD, &status);
  note(is_cancelled);
}

static void answers(int rounds, const char *end) {
  for (int round = 0; round < rounds; round++) {
    /* The first round has arrays so long that they are searched another way. */
    int each = round == 0 ? MOST / (size - 1) : 2;
    for (int kind = 0; kind < KINDS; kind++) rank ? speak(kind, each) : hear(kind, each * (size - 1));
    cancel();
  }
  unsigned long long own = hash;
  MPI_Reduce(&own, &hash, 1, MPI_UNSIGNED_LONG_LONG, MPI_BXOR, 0, WORLD);
  if (rank != 0) return;
  printf("hash %016llx\n", hash), fflush(stdout);
  while (getenv("HOLD")) sleep(1);
  if (!strcmp(end, "crash")) abort();
}

static void flood(long count) {
  MPI_Status status;
  int value;
  for (long at = 0; rank > 0 && at < count; at++) MPI_Send(&rank, 1, MPI_INT, 0, 0, WORLD);
  for (long at = 0; rank == 0 && at < count * (size - 1); at++) {
    MPI_Recv(&value, 1, MPI_INT, MPI_ANY_SOURCE, 0, WORLD, &status);
    note(status.MPI_SOURCE);
  }
  if (rank == 0) printf("hash %016llx\n", hash);
}

static void await(const char *variable) {
  while (getenv(variable) && access(getenv(variable), F_OK)) usleep(10000);
}

/* Only the connection that has carried the long message. */
static void reset_connection(void) {
  for (int fd = 3; fd < 1024; fd++) {
    struct tcp_info info = {0};
    socklen_t len = sizeof info;
    if (!getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &len) && info.tcpi_bytes_acked >= LONG)
      shutdown(fd, SHUT_RDWR);
  }
}

/* Rank 0 asks once $GO exists. Rank 2 takes its time, and leaves once $END exists. With $RESET, the
 * question to rank 1 meets a broken connection, and its answer waits for $END too. */
static void race(void) {
  int value = 0;
  MPI_Status status;
  if (rank == 0) MPI_Send(bulk, LONG, MPI_CHAR, 1, 1, WORLD);
  if (rank == 1) MPI_Recv(bulk, LONG, MPI_CHAR, 0, 1, WORLD, &status);
  MPI_Barrier(WORLD);
  if (rank == 0) {
    puts("ready"), fflush(stdout), await("GO");
    if (getenv("RESET")) reset_connection();
    for (int peer = 1; peer <= 2; peer++) MPI_Send(&value, 1, MPI_INT, peer, 2, WORLD);
    MPI_Recv(&value, 1, MPI_INT, MPI_ANY_SOURCE, 0, WORLD, &status);
    printf("rank %d was first\n", status.MPI_SOURCE), fflush(stdout);
    MPI_Recv(&value, 1, MPI_INT, 2, 0, WORLD, &status);
    return;
  }
  MPI_Recv(&value, 1, MPI_INT, 0, 2, WORLD, &status);
  if (rank == 1 && getenv("RESET")) await("END");
  if (rank == 2 && getenv("GO")) sleep(1);
  for (int step = 0; rank == 2 && step < 2000; step++)
    MPI_Sendrecv(&rank, 1, MPI_INT, 2, 1, &value, 1, MPI_INT, 2, 1, WORLD, &status);
  MPI_Send(&rank, 1, MPI_INT, 0, 0, WORLD);
  if (rank == 2) await("END");
}

static void crossed(int bytes) {
  if (rank > 1) return;
  MPI_Send(bulk, bytes, MPI_CHAR, 1 - rank, 0, WORLD);
  MPI_Recv(bulk, bytes, MPI_CHAR, 1 - rank, 0, WORLD, MPI_STATUS_IGNORE);
}

static void timed(void) {
  int flag;
  for (double end = MPI_Wtime() + 0.01; rank == 0 && MPI_Wtime() < end;)
    MPI_Iprobe(1, 9, WORLD, &flag, MPI_STATUS_IGNORE);
  MPI_Request request;
  MPI_Ibarrier(WORLD, &request);
  do MPI_Test(&request, &flag, MPI_STATUS_IGNORE);
  while (!flag);
  flood(1);
}

int main(int argc, char **argv) {
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(WORLD, &rank), MPI_Comm_size(WORLD, &size);
  if (!strcmp(argv[1], "answers")) answers(atoi(argv[2]), argv[3]);
  if (!strcmp(argv[1], "flood")) flood(atol(argv[2]));
  if (!strcmp(argv[1], "race")) race();
  if (!strcmp(argv[1], "crossed")) crossed(atoi(argv[2]));
  if (!strcmp(argv[1], "timed")) timed();
  MPI_Finalize();
  return 0;
}
