/* Prints all that real time or entropy could sway: the order of threads, clocks and random bytes. */
#include <mpi.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/random.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>
#ifdef __x86_64__
#include <x86intrin.h>
#endif

enum { WORKERS = 3, ITEMS = 12 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t filled = PTHREAD_COND_INITIALIZER;
static int queued, taken;
static char order[ITEMS + 1];

static unsigned random_word(void) {
  unsigned word;
  if (getrandom(&word, sizeof word, 0) != sizeof word) abort();
  return word;
}

static double seconds(clockid_t clock) {
  struct timespec now;
  clock_gettime(clock, &now);
  return now.tv_sec + now.tv_nsec * 1e-9;
}

static void *work(void *name) {
  for (;; usleep(random_word() % 3000)) {
    pthread_mutex_lock(&lock);
    while (taken == queued && taken < ITEMS) pthread_cond_wait(&filled, &lock);
    int is_over = taken == ITEMS;
    if (!is_over) order[taken++] = (char)(long)name;
    pthread_cond_broadcast(&filled);
    pthread_mutex_unlock(&lock);
    if (is_over) return NULL;
  }
}

int main(int argc, char **argv) {
  int rank, provided;
  pthread_t workers[WORKERS];
  unsigned word = 0, sum;
  printf("before: %08x at %ld\n", random_word(), (long)time(NULL));
  /* With an argument, one thread is older than MPI. */
  if (argc > 1) pthread_create(&workers[0], NULL, work, (void *)'a');
  MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &provided);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  for (long at = argc > 1; at < WORKERS; at++) pthread_create(&workers[at], NULL, work, (void *)('a' + at));
  for (int item = 0; item < ITEMS; item++) {
    pthread_mutex_lock(&lock);
    queued++;
    pthread_cond_signal(&filled);
    pthread_mutex_unlock(&lock);
    word = random_word() % 2000;
    MPI_Allreduce(&word, &sum, 1, MPI_UNSIGNED, MPI_MAX, MPI_COMM_WORLD);
    usleep(sum);
  }
  for (int at = 0; at < WORKERS; at++) pthread_join(workers[at], NULL);

  /* A real sleep of this length would outlast the test. */
  double began = seconds(CLOCK_MONOTONIC);
  sleep(600);
  if (seconds(CLOCK_MONOTONIC) - began < 600) MPI_Abort(MPI_COMM_WORLD, 2);
  struct timespec limit = {time(NULL) + 300, 0};
  pthread_mutex_lock(&lock);
  if (!pthread_cond_timedwait(&filled, &lock, &limit) || time(NULL) < limit.tv_sec) MPI_Abort(MPI_COMM_WORLD, 3);

  FILE *device = fopen("/dev/urandom", "r");
  if (fread(&word, sizeof word, 1, device) != 1) abort();
  struct timeval day;
  gettimeofday(&day, NULL);
  printf("rank %d: order %s, entropy %08x, day %ld.%06ld, processor %ld\n", rank, order, word, (long)day.tv_sec,
         (long)day.tv_usec, (long)clock());
#ifdef __x86_64__
  printf("time stamp %llu\n", __rdtsc());
#endif
  MPI_Finalize();
  printf("after: rank %d has %08x at %.9f\n", rank, random_word(), seconds(CLOCK_MONOTONIC));
}
