/* Threads that do what their level, or any level, forbids. For 2 ranks, with OpenMP.
 * Usage: PROGRAM CASE wrong|right */
#include <mpi.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#define WORLD MPI_COMM_WORLD
#define CASE(function) {#function, function}

static int rank, wrong;
static MPI_Comm comms[2];
static MPI_Win windows[2];
static MPI_File files[2];
static MPI_Request requests[2];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static void start(int level) {
  int given;
  MPI_Init_thread(NULL, NULL, level, &given);
  MPI_Comm_rank(WORLD, &rank);
}

static void *call(void *work) { return ((void (*)(int))work)(1), NULL; }

/* The second thread gets 1, and this one 0. */
static void in_both(void (*work)(int)) {
  pthread_t thread;
  pthread_create(&thread, NULL, call, (void *)work);
  work(0);
  pthread_join(thread, NULL);
}

static void ask_size(int thread) {
  int size;
  if (thread) MPI_Comm_size(WORLD, &size);
}

static void second_thread_under_single(void) {
  start(wrong ? MPI_THREAD_SINGLE : MPI_THREAD_SERIALIZED);
  in_both(ask_size);
  MPI_Finalize();
}

static void any_thread_under_funneled(void) {
  start(wrong ? MPI_THREAD_FUNNELED : MPI_THREAD_SERIALIZED);
#pragma omp parallel num_threads(2)
#pragma omp critical
  MPI_Barrier(WORLD);
  MPI_Finalize();
}

static void parallel_region_under_single(void) {
  start(wrong ? MPI_THREAD_SINGLE : MPI_THREAD_FUNNELED);
#pragma omp parallel num_threads(2)
#pragma omp master
  MPI_Barrier(WORLD);
  MPI_Finalize();
}

static void exchange_under_lock(int thread) {
  if (!wrong) pthread_mutex_lock(&lock);
  MPI_Sendrecv_replace(&thread, 1, MPI_INT, 1 - rank, 0, 1 - rank, 0, WORLD, MPI_STATUS_IGNORE);
  if (!wrong) pthread_mutex_unlock(&lock);
}

static void overlap_under_serialized(void) {
  start(MPI_THREAD_SERIALIZED);
  in_both(exchange_under_lock);
  MPI_Finalize();
}

static void finalize(int thread) {
  if (thread && wrong) MPI_Finalize();
}

static void finalize_in_a_second_thread(void) {
  start(MPI_THREAD_MULTIPLE);
  in_both(finalize);
  if (!wrong) MPI_Finalize();
}

static void synchronise(int thread) { MPI_Barrier(comms[thread && !wrong]); }

static void finalize_before_the_join(void) {
  pthread_t thread;
  start(MPI_THREAD_MULTIPLE);
  for (int at = 0; at < 2; at++) MPI_Comm_dup(WORLD, &comms[at]);
  if (rank == 0 || !wrong) pthread_create(&thread, NULL, call, (void *)synchronise);
  for (int round = 0; round < 20; round++) MPI_Barrier(WORLD);
  if (!wrong) pthread_join(thread, NULL);
  for (int at = 0; at < 2 && !wrong; at++) MPI_Comm_free(&comms[at]);
  MPI_Finalize();
}

static void collectives_on_one_communicator(void) {
  start(MPI_THREAD_MULTIPLE);
  for (int at = 0; at < 2; at++) MPI_Comm_dup(WORLD, &comms[at]);
  in_both(synchronise);
  for (int at = 0; at < 2; at++) MPI_Comm_free(&comms[at]);
  MPI_Finalize();
}

static void fence(int thread) { MPI_Win_fence(0, windows[thread && !wrong]); }

static void fences_on_one_window(void) {
  start(MPI_THREAD_MULTIPLE);
  for (int at = 0; at < 2; at++) MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &windows[at]);
  in_both(fence);
  for (int at = 0; at < 2; at++) MPI_Win_free(&windows[at]);
  MPI_Finalize();
}

static void resize(int thread) { MPI_File_set_size(files[thread && !wrong], 8); }

static void collectives_on_one_file(void) {
  int mode = MPI_MODE_CREATE | MPI_MODE_RDWR;
  start(MPI_THREAD_MULTIPLE);
  for (int at = 0; at < 2; at++) MPI_File_open(WORLD, at ? "b" : "a", mode, MPI_INFO_NULL, &files[at]);
  in_both(resize);
  for (int at = 0; at < 2; at++) MPI_File_close(&files[at]);
  MPI_Finalize();
}

static void wait(int thread) { MPI_Wait(&requests[thread && !wrong], MPI_STATUS_IGNORE); }

static void two_waits_on_one_request(void) {
  start(MPI_THREAD_MULTIPLE);
  requests[1] = MPI_REQUEST_NULL;
  MPI_Ibarrier(WORLD, &requests[0]);
  in_both(wait);
  MPI_Finalize();
}

int main(int argc, char **argv) {
  static const struct { const char *name; void (*run)(void); } cases[] = {
      CASE(second_thread_under_single), CASE(any_thread_under_funneled),
      CASE(parallel_region_under_single), CASE(overlap_under_serialized),
      CASE(finalize_in_a_second_thread), CASE(finalize_before_the_join),
      CASE(collectives_on_one_communicator), CASE(fences_on_one_window),
      CASE(collectives_on_one_file), CASE(two_waits_on_one_request)};
  wrong = argc == 3 && !strcmp(argv[2], "wrong");
  for (size_t at = 0; argc == 3 && at < sizeof cases / sizeof *cases; at++)
    if (!strcmp(cases[at].name, argv[1])) return cases[at].run(), 0;
  return fputs("usage: PROGRAM CASE wrong|right\n", stderr), 2;
}
