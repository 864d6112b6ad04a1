/* Window synchronisation that waits for ever. For 2 ranks, or 3 where a case says so. */
#include "cases.h"

static int exposed, value;
static MPI_Win window;

static void open_window(void) { MPI_Win_create(&exposed, sizeof exposed, 1, MPI_INFO_NULL, WORLD, &window); }
static void put(int target) { MPI_Put(&rank, 1, MPI_INT, target, 0, 1, MPI_INT, window); }

static MPI_Group the_other(void) {
  MPI_Group world, other;
  int peer = 1 - rank;
  MPI_Comm_group(WORLD, &world);
  MPI_Group_incl(world, 1, &peer, &other);
  return other;
}

static void receive_before_the_fence(void) {
  open_window();
  MPI_Win_fence(0, window);
  put(1 - rank);
  if (rank == 0 && wrong) MPI_Recv(&value, 1, MPI_INT, 1, 0, WORLD, IGNORE);
  MPI_Win_fence(0, window);
  if (rank == 0 && !wrong) MPI_Recv(&value, 1, MPI_INT, 1, 0, WORLD, IGNORE);
  if (rank == 1) MPI_Send(&value, 1, MPI_INT, 0, 0, WORLD);
  MPI_Win_free(&window);
}

static void both_start_before_they_post(void) {
  MPI_Group other = the_other();
  open_window();
  if (!wrong) MPI_Win_post(other, 0, window);
  MPI_Win_start(other, 0, window);
  put(1 - rank);
  MPI_Win_complete(window);
  if (wrong) MPI_Win_post(other, 0, window);
  MPI_Win_wait(window);
  MPI_Win_free(&window);
}

static void both_wait_before_they_complete(void) {
  MPI_Group other = the_other();
  open_window();
  MPI_Win_post(other, 0, window);
  MPI_Win_start(other, 0, window);
  put(1 - rank);
  if (wrong) MPI_Win_wait(window);
  MPI_Win_complete(window);
  if (!wrong) MPI_Win_wait(window);
  MPI_Win_free(&window);
}

/* For 3 ranks. Rank 0 holds rank 2's lock until it hears from rank 1, which needs that lock. */
static void lock_held_across_a_receive(void) {
  open_window();
  if (rank == 0) {
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 2, 0, window);
    put(2);
    MPI_Win_flush(2, window);
    if (!wrong) MPI_Win_unlock(2, window);
    MPI_Send(&value, 1, MPI_INT, 1, 0, WORLD);
    MPI_Recv(&value, 1, MPI_INT, 1, 0, WORLD, IGNORE);
    if (wrong) MPI_Win_unlock(2, window);
  } else if (rank == 1) {
    MPI_Recv(&value, 1, MPI_INT, 0, 0, WORLD, IGNORE);
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 2, 0, window);
    put(2);
    MPI_Win_unlock(2, window);
    MPI_Send(&value, 1, MPI_INT, 0, 0, WORLD);
  }
  MPI_Win_free(&window);
}

static void locks_taken_in_another_order(void) {
  int first = wrong ? rank : 0;
  open_window();
  MPI_Win_lock(MPI_LOCK_EXCLUSIVE, first, 0, window);
  MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1 - first, 0, window);
  put(1 - rank);
  MPI_Win_unlock(1 - first, window);
  MPI_Win_unlock(first, window);
  MPI_Win_free(&window);
}

int main(int argc, char **argv) {
  static const struct test_case cases[] = {
      CASE(receive_before_the_fence), CASE(both_start_before_they_post),
      CASE(both_wait_before_they_complete), CASE(lock_held_across_a_receive),
      CASE(locks_taken_in_another_order), {0}};
  return run_case(argc, argv, cases);
}
