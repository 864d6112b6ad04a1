/* The program's own loads and stores, in windows and in origin buffers. For 2 ranks. */
#include "window_cases.h"
#include <pthread.h>

static void get_is_read_before_the_fence(void) {
  int got[2] = {0};
  allocate();
  fence();
  get(&got[0], 1 - rank, 0);
  sink = got[!wrong];
  fence();
  MPI_Win_free(&window);
}

static void result_is_read_after_the_wrong_wait(void) {
  MPI_Request requests[2];
  int *got = calloc(2, sizeof *got);
  allocate();
  lock(1 - rank);
  MPI_Rget(&got[0], 1, MPI_INT, 1 - rank, 0, 1, MPI_INT, window, &requests[0]);
  MPI_Rget_accumulate(&one, 1, MPI_INT, &got[1], 1, MPI_INT, 1 - rank, 1, 1, MPI_INT, MPI_SUM, window, &requests[1]);
  MPI_Wait(&requests[!wrong], IGNORE);
  sink = got[1];
  MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
  unlock(1 - rank);
  MPI_Win_free(&window);
  free(got);
}

static void compared_value_is_stored_again(void) {
  static volatile int compared;
  int before;
  allocate();
  MPI_Win_lock_all(0, window);
  MPI_Compare_and_swap(&one, (int *)&compared, &before, MPI_INT, 1 - rank, 0, window);
  MPI_Win_flush_local(wrong ? rank : 1 - rank, window);
  compared = 0;
  MPI_Win_unlock_all(window);
  MPI_Win_free(&window);
}

static void load_beside_a_put(void) {
  int memory[CELLS] = {0};
  expose(memory);
  fence();
  if (rank == 1) put(0, 1);
  if (rank == 0) sink = memory[wrong];
  fence();
  MPI_Win_free(&window);
}

static void store_beside_a_get(void) {
  static int memory[CELLS];
  int got;
  expose(memory);
  if (rank == 1) {
    lock(0);
    get(&got, 0, 0);
    unlock(0);
  }
  if (!wrong) MPI_Barrier(WORLD);
  if (rank == 0) memory[0] = 7;
  MPI_Win_free(&window);
}

static void window_is_cleared_too_late(void) {
  expose(malloc(CELLS * sizeof(int)));
  memset(cells, 0, CELLS * sizeof(int));
  if (!wrong) MPI_Barrier(WORLD);
  lock(1 - rank);
  accumulate(1 - rank, 9, MPI_SUM);
  unlock(1 - rank);
  MPI_Win_free(&window);
  free(cells);
}

static void load_under_a_shared_lock(void) {
  allocate();
  MPI_Win_lock(wrong ? MPI_LOCK_SHARED : MPI_LOCK_EXCLUSIVE, 0, 0, window);
  if (rank == 1) put(0, 0);
  if (rank == 0) sink = cells[0];
  unlock(0);
  MPI_Win_free(&window);
}

static void load_before_the_wait(void) {
  allocate();
  post_or_start(rank == 0, 1 - rank, 1 - rank, 0);
  if (rank == 1) {
    put(0, 0);
    MPI_Win_complete(window);
    tell(0);
  } else {
    hear(1);
    if (wrong) sink = cells[0];
    MPI_Win_wait(window);
    sink = cells[0];
  }
  MPI_Win_free(&window);
}

static void check_of_a_put_that_was_not_flushed(void) {
  int ones[CELLS];
  for (int cell = 0; cell < CELLS; cell++) ones[cell] = 1;
  allocate();
  MPI_Win_lock_all(0, window);
  MPI_Put(ones, CELLS, MPI_INT, 1 - rank, 0, CELLS, MPI_INT, window);
  wrong ? MPI_Win_flush_local_all(window) : MPI_Win_flush_all(window);
  MPI_Barrier(WORLD);
  MPI_Win_sync(window);
  for (int cell = 0; cell < CELLS; cell++)
    if (cells[cell] != 1) puts("a cell is stale");
  MPI_Win_unlock_all(window);
  MPI_Win_free(&window);
}

static void sum_beside_a_put(void) {
  allocate();
  if (rank == 1) {
    lock(0);
    put(0, 5);
    unlock(0);
  }
  for (int cell = 0; rank == 0 && cell < 5 + wrong; cell++) sink += cells[cell];
  MPI_Win_free(&window);
}

static int flag(int cell) { return ((volatile int *)cells)[cell]; }

/* The twin polls as the standard allows, and then resets the flag. */
static void data_is_read_before_its_flag(void) {
  allocate();
  MPI_Win_lock_all(0, window);
  if (rank == 1) {
    put(0, 1);
    MPI_Win_flush(0, window);
    put(0, 0);
    MPI_Win_flush(0, window);
  } else {
    if (wrong) sink = cells[1];
    while (!flag(0)) MPI_Win_sync(window);
    sink = cells[1];
    cells[0] = 0;
  }
  MPI_Win_unlock_all(window);
  MPI_Win_free(&window);
}

/* The twin polls with gets for a store. */
static void data_is_stored_after_its_flag(void) {
  int got = 0;
  allocate();
  MPI_Win_lock_all(0, window);
  if (rank == 0) {
    ((volatile int *)cells)[!wrong] = 1;
    MPI_Win_sync(window);
    ((volatile int *)cells)[wrong] = 1;
    MPI_Win_sync(window);
  } else {
    while (!got) {
      get(&got, 0, 0);
      MPI_Win_flush(0, window);
    }
    put(0, 1);
  }
  MPI_Win_unlock_all(window);
  MPI_Win_free(&window);
}

static void store_and_nostore(void) {
  allocate();
  fence();
  if (wrong) cells[0] = 1;
  else sink = cells[0];
  MPI_Win_fence(MPI_MODE_NOSTORE, window);
  MPI_Win_free(&window);
}

/* Ranks that share a host order themselves by a flag there. Those that do not have no race. */
static void neighbours_store_beside_a_put(void) {
  MPI_Comm host;
  MPI_Aint size;
  int unit, members, *first;
  MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
  MPI_Comm_size(host, &members);
  MPI_Win_allocate_shared(2 * sizeof(int), sizeof(int), MPI_INFO_NULL, host, &cells, &window);
  MPI_Win_shared_query(window, 0, &size, &unit, &first);
  cells[0] = 0;
  MPI_Win_lock_all(0, window);
  MPI_Barrier(host);
  cells = first;
  if (members == 2 && rank == 0) {
    put(0, 1);
    MPI_Win_flush(0, window);
    __atomic_store_n(&cells[0], 1, __ATOMIC_RELEASE);
  } else if (members == 2) {
    while (!wrong && !__atomic_load_n(&cells[0], __ATOMIC_ACQUIRE)) MPI_Win_sync(window);
    cells[1] = 2;
  }
  MPI_Win_unlock_all(window);
  MPI_Win_free(&window);
  MPI_Comm_free(&host);
}

static void *read_first(void *buffer) {
  sink = *(int *)buffer;
  return NULL;
}

static void thread_reads_before_the_flush(void) {
  pthread_t reader;
  int got = 0;
  allocate();
  lock(1 - rank);
  get(&got, 1 - rank, 0);
  if (!wrong) MPI_Win_flush(1 - rank, window);
  pthread_create(&reader, NULL, read_first, &got);
  pthread_join(reader, NULL);
  unlock(1 - rank);
  MPI_Win_free(&window);
}

int main(int argc, char **argv) {
  static const struct test_case cases[] = {
      CASE(get_is_read_before_the_fence), CASE(result_is_read_after_the_wrong_wait),
      CASE(compared_value_is_stored_again), CASE(load_beside_a_put), CASE(store_beside_a_get),
      CASE(window_is_cleared_too_late), CASE(load_under_a_shared_lock), CASE(load_before_the_wait),
      CASE(check_of_a_put_that_was_not_flushed), CASE(sum_beside_a_put),
      CASE(data_is_read_before_its_flag), CASE(data_is_stored_after_its_flag),
      CASE(store_and_nostore), CASE(neighbours_store_beside_a_put),
      CASE(thread_reads_before_the_flush), {0}};
  return run_case(argc, argv, cases);
}
