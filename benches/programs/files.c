/* Times collective reads and writes of a file in the current folder. Usage: files KIND:BLOCK...
 * The ranks take BLOCK bytes of the file in turn, and each has EACH bytes in all. KIND is write (to
 * an empty file), rewrite or read. Rank 0 prints "KIND:BLOCK MICROSECONDS 0", the median of a call
 * on the slowest rank. The file stays in the page cache, so the time is the library's and the
 * kernel's, and not the device's. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { EACH = 16 << 20, ROUNDS = 7, FINALIZE_SECONDS = 20 };
#define WORLD MPI_COMM_WORLD

static int rank, ranks;

static int ascending(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static void fill(long *data) {
  for (size_t at = 0; at < EACH / sizeof *data; at++) data[at] = at * ranks + rank;
}

static void measure(const char *label, const char *kind, int block, const char *name) {
  long *data = malloc(EACH), *expected = malloc(EACH);
  double seconds[ROUNDS];
  MPI_Datatype filetype;
  MPI_File file;
  fill(data), fill(expected);
  MPI_Type_vector(EACH / block, block, block * ranks, MPI_BYTE, &filetype);
  MPI_Type_commit(&filetype);
  MPI_File_open(WORLD, name, MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE, MPI_INFO_NULL, &file);
  MPI_File_set_view(file, (MPI_Offset)rank * block, MPI_BYTE, filetype, "native", MPI_INFO_NULL);
  MPI_File_write_at_all(file, 0, data, EACH, MPI_BYTE, MPI_STATUS_IGNORE);
  for (int round = 0; round < ROUNDS; round++) {
    if (!strcmp(kind, "write")) MPI_File_set_size(file, 0);
    MPI_Barrier(WORLD);
    double began = MPI_Wtime();
    if (!strcmp(kind, "read")) MPI_File_read_at_all(file, 0, data, EACH, MPI_BYTE, MPI_STATUS_IGNORE);
    else MPI_File_write_at_all(file, 0, data, EACH, MPI_BYTE, MPI_STATUS_IGNORE);
    seconds[round] = MPI_Wtime() - began;
    MPI_Allreduce(MPI_IN_PLACE, &seconds[round], 1, MPI_DOUBLE, MPI_MAX, WORLD);
  }
  memset(data, 0, EACH);
  MPI_File_read_at_all(file, 0, data, EACH, MPI_BYTE, MPI_STATUS_IGNORE);
  if (memcmp(data, expected, EACH)) fprintf(stderr, "files: %s gave wrong data\n", label), MPI_Abort(WORLD, 1);
  MPI_File_close(&file);
  MPI_Type_free(&filetype);
  free(data), free(expected);
  qsort(seconds, ROUNDS, sizeof *seconds, ascending);
  if (rank == 0) printf("%s %.1f 0\n", label, seconds[ROUNDS / 2] * 1e6), fflush(stdout);
  MPI_Barrier(WORLD);
}

int main(int argc, char **argv) {
  char name[32], kind[16];
  int block;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(WORLD, &rank);
  MPI_Comm_size(WORLD, &ranks);
  MPI_File_set_errhandler(MPI_FILE_NULL, MPI_ERRORS_ARE_FATAL);
  snprintf(name, sizeof name, "measured-%d.dat", getpid());
  MPI_Bcast(name, sizeof name, MPI_CHAR, 0, WORLD);
  for (int argument = 1; argument < argc; argument++) {
    if (sscanf(argv[argument], "%15[a-z]:%d", kind, &block) != 2 || block < 1 || EACH % block)
      fprintf(stderr, "files: no such row: %s\n", argv[argument]), MPI_Abort(WORLD, 2);
    measure(argv[argument], kind, block, name);
  }
  /* Some libraries hang here, and their times are still good. */
  alarm(FINALIZE_SECONDS);
  MPI_Finalize();
  return 0;
}
