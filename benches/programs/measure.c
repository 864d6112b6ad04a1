/* Times MPI operations. Usage: measure [threads] KIND:BYTES..., or measure version.
 * Rank 0 prints "KIND:BYTES MICROSECONDS CROSSING" for each: the median of several batches, and
 * the microseconds that one cache line took between the two ranks meanwhile, or 0. */
#include <fcntl.h>
#include <mpi.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { WINDOW = 64, POSTED = 4096, BATCHES = 7, PAGE = 4096, CROSSINGS = 400, FINALIZE_SECONDS = 20 };
static const double BATCH_SECONDS = 0.008;
#define WORLD MPI_COMM_WORLD

static int rank, ranks, bytes;
static char *out, *in;
static MPI_Datatype strided;
static MPI_Win window;
/* Time within a round that is not the operation's, on rank 0. */
static double excluded;
volatile char sum;

static void ping_pong(int count, MPI_Datatype type) {
  if (rank == 0) MPI_Send(out, count, type, 1, 0, WORLD);
  MPI_Recv(in, count, type, 1 - rank, 0, WORLD, MPI_STATUS_IGNORE);
  if (rank == 1) MPI_Send(out, count, type, 0, 0, WORLD);
}

static void latency(void) { ping_pong(bytes, MPI_BYTE); }
static void strided_latency(void) { ping_pong(1, strided); }

/* Each rank sends what it has just written, and reads what it gets, as an application would. */
static void fresh_latency(void) {
  static unsigned char round;
  if (rank == 1) MPI_Recv(in, bytes, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE);
  char seen = 0;
  for (int at = 0; at < bytes; at += 64) seen += in[at];
  sum = seen;
  memset(out, ++round, bytes);
  MPI_Send(out, bytes, MPI_BYTE, 1 - rank, 0, WORLD);
  if (rank == 0) MPI_Recv(in, bytes, MPI_BYTE, 1, 0, WORLD, MPI_STATUS_IGNORE);
}

/* Every message of the window has its own place to land, as MPI requires. */
static void stream(void) {
  MPI_Request requests[WINDOW];
  for (int at = 0; at < WINDOW; at++)
    if (rank == 0) MPI_Isend(out + (size_t)at * bytes, bytes, MPI_BYTE, 1, 0, WORLD, &requests[at]);
    else MPI_Irecv(in + (size_t)at * bytes, bytes, MPI_BYTE, 0, 0, WORLD, &requests[at]);
  MPI_Waitall(WINDOW, requests, MPI_STATUSES_IGNORE);
  if (rank == 0) MPI_Recv(NULL, 0, MPI_BYTE, 1, 1, WORLD, MPI_STATUS_IGNORE);
  else MPI_Send(NULL, 0, MPI_BYTE, 0, 1, WORLD);
}

/* Messages come in the reverse of the order in which their receives were posted. */
static void match(void) {
  static MPI_Request requests[POSTED];
  double began = MPI_Wtime();
  for (int tag = 0; rank == 1 && tag < POSTED; tag++)
    MPI_Irecv(in + (size_t)tag * bytes, bytes, MPI_BYTE, 0, tag, WORLD, &requests[tag]);
  MPI_Barrier(WORLD);
  excluded += MPI_Wtime() - began;
  for (int tag = POSTED - 1; rank == 0 && tag >= 0; tag--) MPI_Send(out, bytes, MPI_BYTE, 1, tag, WORLD);
  if (rank == 1) MPI_Waitall(POSTED, requests, MPI_STATUSES_IGNORE);
  MPI_Barrier(WORLD);
}

static void barrier(void) { MPI_Barrier(WORLD); }
static void allreduce(void) { MPI_Allreduce(out, in, bytes / 8, MPI_DOUBLE, MPI_SUM, WORLD); }
static void alltoall(void) { MPI_Alltoall(out, bytes, MPI_BYTE, in, bytes, MPI_BYTE, WORLD); }

/* The root goes round, so that broadcasts cannot pile up behind one another. */
static void bcast(void) {
  static int root;
  root = (root + 1) % ranks;
  MPI_Bcast(root == rank ? out : in, bytes, MPI_BYTE, root, WORLD);
}

static void put(void) {
  if (rank == 0) MPI_Put(out, bytes, MPI_BYTE, 1, 0, bytes, MPI_BYTE, window), MPI_Win_flush(1, window);
}

static void get(void) {
  if (rank == 0) MPI_Get(in, bytes, MPI_BYTE, 1, 0, bytes, MPI_BYTE, window), MPI_Win_flush(1, window);
}

static const struct kind {
  const char *name;
  void (*round)(void);
  int operations; /* in one round */
  int buffers;    /* of BYTES each; 0 for one for each rank */
} KINDS[] = {
    {"latency", latency, 2, 1},       {"fresh", fresh_latency, 2, 1}, {"strided", strided_latency, 2, 2},
    {"stream", stream, WINDOW, WINDOW}, {"match", match, POSTED, POSTED}, {"barrier", barrier, 1, 1},
    {"allreduce", allreduce, 1, 1},   {"alltoall", alltoall, 1, 0},   {"bcast", bcast, 1, 1},
    {"put", put, 1, 1},               {"get", get, 1, 1},
};

/* The seconds that the rounds took on rank 0, which all ranks learn. */
static double batch(const struct kind *kind, long rounds) {
  MPI_Barrier(WORLD);
  excluded = 0;
  double began = MPI_Wtime();
  for (long round = 0; round < rounds; round++) kind->round();
  double seconds = MPI_Wtime() - began - excluded;
  MPI_Bcast(&seconds, 1, MPI_DOUBLE, 0, WORLD);
  return seconds;
}

/* One line for each of two ranks on one host, shared behind the library's back, or NULL. */
static struct line { _Alignas(128) atomic_uint round; } *lines;

static void share_lines(void) {
  char name[64];
  snprintf(name, sizeof name, "/keel-measure-%d-%.0f", getpid(), MPI_Wtime() * 1e6);
  int file = rank == 0 ? shm_open(name, O_RDWR | O_CREAT | O_EXCL, 0600) : -1;
  int mine = rank == 1 || !ftruncate(file, PAGE), both;
  MPI_Bcast(name, sizeof name, MPI_CHAR, 0, WORLD);
  if (rank == 1) mine = (file = shm_open(name, O_RDWR, 0)) >= 0;
  MPI_Allreduce(&mine, &both, 1, MPI_INT, MPI_LAND, WORLD);
  if (rank == 0) shm_unlink(name);
  if (both) lines = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (lines == MAP_FAILED) perror("measure"), MPI_Abort(WORLD, 1);
}

static void bounce(int rounds) {
  static unsigned round;
  while (rounds--) {
    round++;
    if (rank == 0) atomic_store_explicit(&lines[0].round, round, memory_order_release);
    while (atomic_load_explicit(&lines[1 - rank].round, memory_order_acquire) != round) {
#ifdef __x86_64__
      __builtin_ia32_pause();
#endif
    }
    if (rank == 1) atomic_store_explicit(&lines[1].round, round, memory_order_release);
  }
}

static double crossing(void) {
  if (!lines) return 0;
  MPI_Barrier(WORLD);
  bounce(2);
  double began = MPI_Wtime();
  bounce(CROSSINGS / 2);
  return (MPI_Wtime() - began) / CROSSINGS;
}

static int ascending(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static char *written_buffer(size_t size) {
  void *buffer = NULL;
  if (posix_memalign(&buffer, PAGE, size + 1)) perror("measure"), MPI_Abort(WORLD, 1);
  return memset(buffer, 0x3f, size + 1);
}

static double median(double *values) {
  qsort(values, BATCHES, sizeof *values, ascending);
  return values[BATCHES / 2];
}

static void measure(const char *label, const struct kind *kind) {
  size_t size = (size_t)bytes * (kind->buffers ? kind->buffers : ranks);
  int one_sided = kind->round == put || kind->round == get;
  out = written_buffer(size), in = written_buffer(size);
  MPI_Type_vector(bytes / 8, 1, 2, MPI_DOUBLE, &strided);
  MPI_Type_commit(&strided);
  if (one_sided) {
    char *exposed;
    MPI_Win_allocate(bytes, 1, MPI_INFO_NULL, WORLD, &exposed, &window);
    memset(exposed, 1, bytes);
    MPI_Win_lock_all(0, window);
  }
  long rounds = 1;
  batch(kind, 2);
  while (batch(kind, rounds) < BATCH_SECONDS && batch(kind, rounds) < BATCH_SECONDS) rounds *= 2;
  double seconds[BATCHES], crossings[BATCHES];
  for (int at = 0; at < BATCHES; at++) seconds[at] = batch(kind, rounds), crossings[at] = crossing();
  if (one_sided) MPI_Win_unlock_all(window), MPI_Win_free(&window);
  MPI_Type_free(&strided);
  free(out), free(in);
  double each = median(seconds) / rounds / kind->operations;
  if (rank == 0) printf("%s %.4f %.3f\n", label, each * 1e6, median(crossings) * 1e6), fflush(stdout);
}

int main(int argc, char **argv) {
  if (argc == 2 && !strcmp(argv[1], "version")) {
    char version[MPI_MAX_LIBRARY_VERSION_STRING];
    int length;
    MPI_Get_library_version(version, &length);
    return puts(version) < 0;
  }
  int threads = argc > 1 && !strcmp(argv[1], "threads"), provided;
  MPI_Init_thread(&argc, &argv, threads ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, &provided);
  MPI_Comm_rank(WORLD, &rank);
  MPI_Comm_size(WORLD, &ranks);
  if (ranks == 2 && argc > 1) share_lines();
  for (int argument = 1 + threads; argument < argc; argument++) {
    char name[16];
    const struct kind *kind = NULL;
    if (sscanf(argv[argument], "%15[a-z]:%d", name, &bytes) == 2)
      for (size_t at = 0; at < sizeof KINDS / sizeof *KINDS; at++)
        if (!strcmp(name, KINDS[at].name)) kind = &KINDS[at];
    if (!kind) fprintf(stderr, "measure: no such row: %s\n", argv[argument]), MPI_Abort(WORLD, 2);
    measure(argv[argument], kind);
  }
  /* Some libraries hang here, and their times are still good. */
  alarm(FINALIZE_SECONDS);
  MPI_Finalize();
  return 0;
}
