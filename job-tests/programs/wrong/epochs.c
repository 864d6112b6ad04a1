/* Open epochs, false assertions, and origin buffers given to other calls. For 2 ranks. */
#include "window_cases.h"

static void free_before_the_fence(void) {
  allocate();
  fence();
  put(1 - rank, 0);
  if (!wrong) fence();
  MPI_Win_free(&window);
}

static void lock_before_the_fence(void) {
  allocate();
  fence();
  put(1 - rank, 0);
  if (!wrong) fence();
  lock(rank);
  unlock(rank);
  MPI_Win_free(&window);
}

static void finalize_with_a_lock(void) {
  allocate();
  lock(1 - rank);
  if (wrong) return;
  unlock(1 - rank);
  MPI_Win_free(&window);
}

static void lock_of_an_exposed_window(void) {
  allocate();
  if (rank == 0) {
    post_or_start(1, 1, 1, 0);
    if (wrong) hear(1);
    MPI_Win_wait(window);
    if (!wrong) tell(1);
  } else {
    post_or_start(0, 0, 0, 0);
    MPI_Win_complete(window);
    if (!wrong) hear(0);
    lock(0);
    unlock(0);
    if (wrong) tell(0);
  }
  MPI_Win_free(&window);
}

static void put_after_a_fence_with_noput(void) {
  allocate();
  MPI_Win_fence(rank == !wrong ? MPI_MODE_NOPUT : 0, window);
  if (rank == 1) put(0, 0);
  fence();
  MPI_Win_free(&window);
}

static void accumulate_after_a_post_with_noput(void) {
  int got;
  allocate();
  post_or_start(rank == 0, 1 - rank, 1 - rank, rank == 0 ? MPI_MODE_NOPUT : 0);
  if (rank == 1) wrong ? accumulate(0, 0, MPI_SUM) : get(&got, 0, 0);
  rank == 0 ? MPI_Win_wait(window) : MPI_Win_complete(window);
  MPI_Win_free(&window);
}

static void noprecede_after_a_put(void) {
  allocate();
  MPI_Win_fence(MPI_MODE_NOPRECEDE, window);
  put(1 - rank, 0);
  MPI_Win_fence(wrong ? MPI_MODE_NOPRECEDE : MPI_MODE_NOSUCCEED, window);
  MPI_Win_free(&window);
}

static void nosucceed_on_one_rank(void) {
  allocate();
  MPI_Win_fence(rank == 0 || !wrong ? MPI_MODE_NOSUCCEED : 0, window);
  MPI_Win_free(&window);
}

static void nostore_after_a_get_into_the_window(void) {
  int got;
  allocate();
  fence();
  get(wrong ? &cells[1] : &got, 1 - rank, 0);
  MPI_Win_fence(MPI_MODE_NOSTORE, window);
  MPI_Win_free(&window);
}

static void nocheck_start_before_the_post(void) {
  allocate();
  if (rank == 0) post_or_start(1, 1, 1, MPI_MODE_NOCHECK);
  if (!wrong) MPI_Barrier(WORLD);
  if (rank == 1) post_or_start(0, 0, 0, MPI_MODE_NOCHECK);
  rank == 0 ? MPI_Win_wait(window) : MPI_Win_complete(window);
  MPI_Win_free(&window);
}

static void nocheck_on_the_post_alone(void) {
  allocate();
  if (rank == 0) post_or_start(1, 1, 1, wrong ? MPI_MODE_NOCHECK : 0);
  MPI_Barrier(WORLD);
  if (rank == 1) post_or_start(0, 0, 0, 0);
  rank == 0 ? MPI_Win_wait(window) : MPI_Win_complete(window);
  MPI_Win_free(&window);
}

static void nocheck_on_a_contended_lock(void) {
  allocate();
  if (rank == 1 && !wrong) hear(0);
  MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, rank == 1 ? MPI_MODE_NOCHECK : 0, window);
  unlock(0);
  if (rank == 0 && !wrong) tell(1);
  MPI_Win_free(&window);
}

static void two_gets_into_one_buffer(void) {
  int got[2];
  allocate();
  fence();
  get(&got[0], 1 - rank, 0);
  get(&got[!wrong], 1 - rank, 1);
  fence();
  MPI_Win_free(&window);
}

static void put_of_what_is_still_fetched(void) {
  int got = 0;
  allocate();
  lock(1 - rank);
  MPI_Fetch_and_op(&one, &got, MPI_INT, 1 - rank, 0, MPI_SUM, window);
  if (!wrong) MPI_Win_flush_local_all(window);
  MPI_Put(&got, 1, MPI_INT, 1 - rank, 1, 1, MPI_INT, window);
  unlock(1 - rank);
  MPI_Win_free(&window);
}

static void reduction_of_what_is_still_fetched(void) {
  int got = 0, sum;
  allocate();
  fence();
  get(&got, 1 - rank, 0);
  if (!wrong) fence();
  MPI_Allreduce(&got, &sum, 1, MPI_INT, MPI_SUM, WORLD);
  fence();
  MPI_Win_free(&window);
}

static void put_source_changed(void) {
  int source = 1;
  allocate();
  lock(1 - rank);
  MPI_Put(&source, 1, MPI_INT, 1 - rank, 0, 1, MPI_INT, window);
  if (!wrong) MPI_Win_flush_local(1 - rank, window);
  source = 2;
  unlock(1 - rank);
  MPI_Win_free(&window);
}

int main(int argc, char **argv) {
  static const struct test_case cases[] = {
      CASE(free_before_the_fence), CASE(lock_before_the_fence), CASE(finalize_with_a_lock),
      CASE(lock_of_an_exposed_window), CASE(put_after_a_fence_with_noput),
      CASE(accumulate_after_a_post_with_noput), CASE(noprecede_after_a_put),
      CASE(nosucceed_on_one_rank), CASE(nostore_after_a_get_into_the_window),
      CASE(nocheck_start_before_the_post), CASE(nocheck_on_the_post_alone),
      CASE(nocheck_on_a_contended_lock), CASE(two_gets_into_one_buffer),
      CASE(put_of_what_is_still_fetched), CASE(reduction_of_what_is_still_fetched),
      CASE(put_source_changed), {0}};
  return run_case(argc, argv, cases);
}
