/* Times the rows of a program. Usage: PROGRAM [threads] KIND:BYTES..., or PROGRAM version.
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

enum { BATCHES = 7, PAGE = 4096, CROSSINGS = 400, FINALIZE_SECONDS = 20 };
#ifndef BATCH_SECONDS
#define BATCH_SECONDS 0.008
#endif
#define WORLD MPI_COMM_WORLD

static int rank, ranks, bytes;
static char *out, *in;
/* Time within a round that is not the operation's. */
static double excluded;
volatile char sum;

struct kind {
  const char *name;
  void (*round)(void);
  int operations;              /* in one round */
  int buffers;                 /* of BYTES each; 0 for one for each rank, and one more */
  void (*prepare)(int begins); /* before the rounds and after them, if there is any */
};

/* Reads what has come and writes what is to go, as an application would. */
static void use_buffers(size_t size) {
  static unsigned char round;
  char seen = 0;
  for (size_t at = 0; at < size; at += 64) seen += in[at];
  sum = seen;
  memset(out, ++round, size);
}

/* The seconds that the rounds took on the slowest rank. */
static double batch(const struct kind *kind, long rounds) {
  MPI_Barrier(WORLD);
  excluded = 0;
  double began = MPI_Wtime();
  for (long round = 0; round < rounds; round++) kind->round();
  double seconds = MPI_Wtime() - began - excluded;
  MPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_MAX, WORLD);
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
  size_t size = (size_t)bytes * (kind->buffers ? kind->buffers : ranks + 1);
  out = written_buffer(size), in = written_buffer(size);
  if (kind->prepare) kind->prepare(1);
  long rounds = 1;
  batch(kind, 2);
  while (batch(kind, rounds) < BATCH_SECONDS && batch(kind, rounds) < BATCH_SECONDS) rounds *= 2;
  double seconds[BATCHES], crossings[BATCHES];
  for (int at = 0; at < BATCHES; at++) seconds[at] = batch(kind, rounds), crossings[at] = crossing();
  if (kind->prepare) kind->prepare(0);
  free(out), free(in);
  double each = median(seconds) / rounds / kind->operations;
  if (rank == 0) printf("%s %.4f %.3f\n", label, each * 1e6, median(crossings) * 1e6), fflush(stdout);
}

static int time_rows(int argc, char **argv, const struct kind *kinds, size_t count) {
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
    char name[32];
    const struct kind *kind = NULL;
    if (sscanf(argv[argument], "%31[a-z_]:%d", name, &bytes) == 2)
      for (size_t at = 0; at < count; at++)
        if (!strcmp(name, kinds[at].name)) kind = &kinds[at];
    if (!kind) fprintf(stderr, "measure: no such row: %s\n", argv[argument]), MPI_Abort(WORLD, 2);
    measure(argv[argument], kind);
  }
  /* Some libraries hang here, and their times are still good. */
  alarm(FINALIZE_SECONDS);
  MPI_Finalize();
  return 0;
}
