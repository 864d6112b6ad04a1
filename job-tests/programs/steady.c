/* Every rank exchanges numbered messages with every other and checks each byte, until told to stop.
 * Usage: steady WAY LARGEST_BYTES ROUNDS. With 0 rounds it goes on until the file $STOP exists.
 * WAY is send, ssend, bsend, fork (forks and calls system while messages are in flight), or nobody
 * (gives up root, with a 64 KiB lock limit). Rank 0 prints "round N" after each, and "ok" at the end. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

static const int sizes[] = {8, 0, 40, 56, 57, 1000, 4096, 8, 9000, 70000, 16, 300000};
enum { SIZES = sizeof sizes / sizeof *sizes, NOBODY = 65534 };

static unsigned char byte_of(int from, int number, int at) { return from * 31 + number * 7 + at + (at >> 8); }

static void require(int holds, const char *what) {
  if (holds) return;
  fprintf(stderr, "steady: %s\n", what);
  exit(99);
}

/* The child writes over its copy of both buffers. */
static void fork_and_system(unsigned char *out, unsigned char *in, int size) {
  int status = -1;
  pid_t child = fork();
  if (child == 0) memset(out, 0, size), memset(in, 0, size), exit(0);
  require(waitpid(child, &status, 0) == child && status == 0, "the child failed");
  require(system("exit 3") == 3 << 8, "system failed");
}

int main(int argc, char **argv) {
  require(argc == 4, "usage: steady WAY LARGEST_BYTES ROUNDS");
  const char *way = argv[1];
  int rank, ranks, largest = atoi(argv[2]), rounds = atoi(argv[3]), number = 0, got;
  if (!strcmp(way, "nobody")) {
    struct rlimit limit = {64 << 10, 64 << 10};
    require(!setrlimit(RLIMIT_MEMLOCK, &limit) && !setgid(NOBODY) && !setuid(NOBODY), "still root");
    prctl(PR_SET_DUMPABLE, 1);
  }
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  int room = 4 * ranks * (largest + MPI_BSEND_OVERHEAD);
  MPI_Buffer_attach(malloc(room), room);
  unsigned char *out = malloc(largest), *in = malloc(largest);
  for (int round = 1, stop = 0; !stop; round++) {
    for (int turn = 0; turn < SIZES; turn++) {
      for (int shift = 1; shift < ranks; shift++, number++) {
        int size = sizes[turn] < largest ? sizes[turn] : largest;
        int to = (rank + shift) % ranks, from = (rank + ranks - shift) % ranks;
        MPI_Request receive;
        MPI_Status status;
        for (int at = 0; at < size; at++) out[at] = byte_of(rank, number, at);
        MPI_Irecv(in, largest, MPI_BYTE, from, MPI_ANY_TAG, MPI_COMM_WORLD, &receive);
        if (!strcmp(way, "fork") && size == largest) fork_and_system(out, in, size);
        (!strcmp(way, "ssend") ? MPI_Ssend : !strcmp(way, "bsend") ? MPI_Bsend : MPI_Send)(
            out, size, MPI_BYTE, to, number % 30000, MPI_COMM_WORLD);
        MPI_Wait(&receive, &status);
        MPI_Get_count(&status, MPI_BYTE, &got);
        require(got == size && status.MPI_TAG == number % 30000, "a message is out of order");
        for (int at = 0; at < size; at++) require(in[at] == byte_of(from, number, at), "a byte is wrong");
      }
    }
    if (rank == 0) printf("round %d\n", round), fflush(stdout);
    stop = rounds ? round == rounds : rank == 0 && !access(getenv("STOP"), F_OK);
    MPI_Bcast(&stop, 1, MPI_INT, 0, MPI_COMM_WORLD);
  }
  MPI_Finalize();
  if (rank == 0) puts("ok");
  return 0;
}
