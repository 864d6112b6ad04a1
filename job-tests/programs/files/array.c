/* Usage: array FILE ROWS [fatal]. The ranks write a header and the columns of an array, which leaves
 * holes, and read the array back. It prints a failure, or else by how many KiB rank 0 has grown. */
#include "../interface/check.h"
#include <sys/resource.h>

enum { COLUMNS = 5 };

static long peak_kib(void) {
  struct rusage usage;
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_maxrss;
}

int main(int argc, char **argv) {
  int rank, ranks, rows = atoi(argv[2]), length;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(WORLD, &rank);
  MPI_Comm_size(WORLD, &ranks);
  int sizes[] = {rows, ranks * COLUMNS + 3}, own[] = {rows, COLUMNS}, starts[] = {0, rank * COLUMNS};
  int count = rows * COLUMNS;
  /* Holes in every row would make a long test slow. */
  if (rows > 1000) sizes[1] -= 3;
  double *data = malloc(count * sizeof *data);
  for (int at = 0; at < count; at++) data[at] = rank + at / 8.0;
  MPI_Datatype columns;
  MPI_Type_create_subarray(2, sizes, own, starts, MPI_ORDER_C, MPI_DOUBLE, &columns);
  MPI_Type_commit(&columns);

  long before = peak_kib();
  MPI_File file;
  if (argc > 3) MPI_File_set_errhandler(MPI_FILE_NULL, MPI_ERRORS_ARE_FATAL);
  CHECK(!MPI_File_open(WORLD, argv[1], MPI_MODE_CREATE | MPI_MODE_RDWR, MPI_INFO_NULL, &file));
  MPI_File_set_view(file, 4 * ranks, MPI_DOUBLE, columns, "native", MPI_INFO_NULL);
  int code = MPI_File_write_all(file, data, count, MPI_DOUBLE, MPI_STATUS_IGNORE);
  if (code) {
    char message[MPI_MAX_ERROR_STRING];
    MPI_Error_string(code, message, &length);
    printf("%d: %s\n", rank, message);
  } else {
    memset(data, 0, count * sizeof *data);
    MPI_File_read_at_all(file, 0, data, count, MPI_DOUBLE, MPI_STATUS_IGNORE);
    for (int at = 0; at < count; at++) CHECK(data[at] == rank + at / 8.0);
    MPI_File_set_view(file, 0, MPI_INT, MPI_INT, "external32", MPI_INFO_NULL);
    MPI_File_write_ordered(file, &rank, 1, MPI_INT, MPI_STATUS_IGNORE);
    if (rank == 0) printf("grew by %ld\n", peak_kib() - before);
  }
  MPI_File_close(&file);
  MPI_Type_free(&columns);
  free(data);
  return finish();
}
