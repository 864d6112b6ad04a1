/* Each thread makes collective calls on a file of its own, and appends to a log that all share. */
#include "../interface/check.h"
#include <pthread.h>

enum { THREADS = 3, ROUNDS = 4, EACH = 20000, MODE = MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE };

static int rank, ranks;
static MPI_Comm comms[THREADS];
static MPI_File log_file;

static void *work(void *argument) {
  int thread = (int)(long)argument, out[EACH], in[EACH], one = 1;
  char name[] = {'a' + thread, 0};
  MPI_Datatype mine;
  MPI_File file;
  MPI_Request request;
  MPI_Type_vector(EACH, 1, ranks, MPI_INT, &mine);
  MPI_Type_commit(&mine);
  MPI_File_open(comms[thread], name, MODE, MPI_INFO_NULL, &file);
  MPI_File_set_view(file, rank * sizeof(int), MPI_INT, mine, "native", MPI_INFO_NULL);
  MPI_Type_free(&mine);
  for (int round = 0; round < ROUNDS; round++) {
    for (int at = 0; at < EACH; at++) out[at] = (at * ranks + rank) * THREADS + thread + round;
    MPI_File_iwrite_at_all(file, 0, out, EACH, MPI_INT, &request);
    MPI_File_write_shared(log_file, &one, 1, MPI_INT, MPI_STATUS_IGNORE);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_File_read_at_all(file, 0, in, EACH, MPI_INT, MPI_STATUS_IGNORE);
    CHECK(!memcmp(in, out, sizeof in));
  }
  MPI_File_close(&file);
  return NULL;
}

int main(int argc, char **argv) {
  int provided;
  pthread_t threads[THREADS];
  MPI_Offset size;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &provided);
  MPI_Comm_rank(WORLD, &rank);
  MPI_Comm_size(WORLD, &ranks);
  MPI_File_set_errhandler(MPI_FILE_NULL, MPI_ERRORS_ARE_FATAL);
  MPI_File_open(WORLD, "log", MODE, MPI_INFO_NULL, &log_file);
  MPI_File_set_atomicity(log_file, 1);
  for (int at = 0; at < THREADS; at++) MPI_Comm_dup(WORLD, &comms[at]);
  for (long at = 0; at < THREADS; at++) pthread_create(&threads[at], NULL, work, (void *)at);
  for (int at = 0; at < THREADS; at++) pthread_join(threads[at], NULL), MPI_Comm_free(&comms[at]);
  MPI_Barrier(WORLD);
  MPI_File_get_size(log_file, &size);
  CHECK(size == (MPI_Offset)sizeof(int) * ranks * THREADS * ROUNDS);
  MPI_File_close(&log_file);
  return finish();
}
