/* Windows through the C interface, and their wrong arguments. For 2 ranks or more. With the
 * argument `busy`, a target also computes without calling MPI until it has been accessed. */
#include "check.h"

static int rank, size, one = 1;

static void a_shared_window_is_one_array(void) {
  MPI_Comm host;
  MPI_Win win;
  MPI_Aint bytes;
  int *mine, *first, *part, unit, place, ranks;
  MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
  MPI_Comm_rank(host, &place);
  MPI_Comm_size(host, &ranks);
  MPI_Win_allocate_shared(place ? sizeof(int) : 0, sizeof(int), MPI_INFO_NULL, host, &mine, &win);
  if (place) *mine = place;
  MPI_Win_fence(0, win);
  MPI_Win_shared_query(win, MPI_PROC_NULL, &bytes, &unit, &first);
  for (int i = 1; i < ranks; i++) CHECK(first[i - 1] == i);
  MPI_Win_shared_query(win, 0, &bytes, &unit, &part);
  CHECK(bytes == 0 && part == NULL);
  MPI_Win_free(&win);
  MPI_Comm_free(&host);
}

static void tickets_are_handed_out_once(void) {
  MPI_Win win;
  int *counter, ticket, sum, old, last = size - 1;
  MPI_Win_allocate(sizeof(int), sizeof(int), MPI_INFO_NULL, WORLD, &counter, &win);
  *counter = 0;
  MPI_Barrier(WORLD);
  MPI_Win_lock_all(0, win);
  MPI_Fetch_and_op(&one, &ticket, MPI_INT, last, 0, MPI_SUM, win);
  MPI_Win_flush(last, win);
  MPI_Allreduce(&ticket, &sum, 1, MPI_INT, MPI_SUM, WORLD);
  CHECK(sum == size * last / 2);
  MPI_Compare_and_swap(&rank, &size, &old, MPI_INT, last, 0, win);
  MPI_Win_unlock_all(win);
  old = old == size;
  MPI_Allreduce(&old, &sum, 1, MPI_INT, MPI_SUM, WORLD);
  CHECK(sum == 1);
  MPI_Win_free(&win);
}

/* Rank 0 only ever flushes its own part, and must still serve the others' accumulates. */
static void puts_and_gets_on_allocated_memory(void) {
  MPI_Win win;
  int *memory, got = 0, next = (rank + 1) % size;
  MPI_Win_allocate(2 * sizeof(int), sizeof(int), MPI_INFO_NULL, WORLD, &memory, &win);
  MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
  memory[0] = 0;
  MPI_Barrier(WORLD);
  FAILS(MPI_ERR_RMA_SYNC, "epoch", MPI_Get(&got, 1, MPI_INT, next, 0, 1, MPI_INT, win));
  FAILS(MPI_ERR_RMA_SYNC, "lock", MPI_Win_flush(next, win));
  MPI_Win_lock_all(0, win);
  FAILS(MPI_ERR_RMA_RANGE, "8 bytes", MPI_Put(&one, 1, MPI_INT, next, 2, 1, MPI_INT, win));
  MPI_Put(&next, 1, MPI_INT, next, 1, 1, MPI_INT, win);
  MPI_Win_flush(next, win);
  MPI_Accumulate(&one, 1, MPI_INT, 0, 0, 1, MPI_INT, MPI_SUM, win);
  while (rank == 0 && got < size) {
    MPI_Get(&got, 1, MPI_INT, 0, 0, 1, MPI_INT, win);
    MPI_Win_flush(0, win);
  }
  MPI_Win_unlock_all(win);
  MPI_Barrier(WORLD);
  CHECK(memory[1] == rank);
  MPI_Win_free(&win);
}

static void a_passive_target_needs_no_call(void) {
  static volatile int arrived;
  MPI_Win win;
  MPI_Win_create((int *)&arrived, sizeof arrived, 1, MPI_INFO_NULL, WORLD, &win);
  if (rank == 0) {
    while (arrived < size - 1) continue;
  } else {
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, win);
    MPI_Accumulate(&one, 1, MPI_INT, 0, 0, 1, MPI_INT, MPI_SUM, win);
    MPI_Win_unlock(0, win);
  }
  MPI_Win_free(&win);
}

static void a_rank_that_watches_its_own_window_serves_the_others(int by_request) {
  int arrived = 0, seen = 0;
  MPI_Request request;
  MPI_Win win;
  MPI_Win_create(&arrived, sizeof arrived, 1, MPI_INFO_NULL, WORLD, &win);
  MPI_Bcast(&seen, 1, MPI_INT, 0, WORLD); /* No access comes before rank 0's loop. */
  if (rank > 0) {
    MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, win);
    MPI_Accumulate(&one, 1, MPI_INT, 0, 0, 1, MPI_INT, MPI_SUM, win);
    MPI_Win_unlock(0, win);
  } else if (by_request) {
    MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, win);
    for (long turn = 0; seen < size - 1; turn++) {
      CHECK(turn < 1000000000);
      MPI_Rget_accumulate(NULL, 0, MPI_INT, &seen, 1, MPI_INT, 0, 0, 1, MPI_INT, MPI_NO_OP, win, &request);
      MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
    MPI_Win_unlock(0, win);
  } else {
    for (long turn = 0; seen < size - 1; turn++) {
      CHECK(turn < 1000000000);
      MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, win);
      seen = arrived;
      MPI_Win_unlock(0, win);
    }
  }
  MPI_Win_free(&win);
}

static void each_put_finds_its_own_window_until_that_is_freed(void) {
  MPI_Win wins[2];
  int *memory[2];
  for (int at = 0; at < 2; at++) {
    MPI_Win_allocate(sizeof(int), sizeof(int), MPI_INFO_NULL, WORLD, &memory[at], &wins[at]);
    MPI_Win_lock_all(0, wins[at]);
  }
  for (int value = 0; value < 4; value++) {
    MPI_Put(&value, 1, MPI_INT, rank, 0, 1, MPI_INT, wins[value % 2]);
    MPI_Win_flush(rank, wins[value % 2]);
  }
  CHECK(*memory[0] == 2 && *memory[1] == 3);
  MPI_Win stale = wins[1];
  for (int at = 0; at < 2; at++) MPI_Win_unlock_all(wins[at]), MPI_Win_free(&wins[at]);
  FAILS(MPI_ERR_WIN, "freed", MPI_Put(&one, 1, MPI_INT, rank, 0, 1, MPI_INT, stale));
}

static void wrong_accesses(void) {
  MPI_Win win;
  int memory[4], got[2], peer = (rank + 1) % size;
  FAILS(MPI_ERR_SIZE, "-1", MPI_Win_create(memory, -1, 1, MPI_INFO_NULL, WORLD, &win));
  FAILS(MPI_ERR_DISP, "unit is 0", MPI_Win_create(memory, 4, 0, MPI_INFO_NULL, WORLD, &win));
  FAILS(MPI_ERR_ARG, "null", MPI_Win_create(NULL, 4, 1, MPI_INFO_NULL, WORLD, &win));
  FAILS(MPI_ERR_NO_MEM, "no memory", MPI_Win_allocate(1L << 60, 1, MPI_INFO_NULL, WORLD, memory, &win));
  FAILS(MPI_ERR_WIN, "MPI_WIN_NULL", MPI_Win_fence(0, MPI_WIN_NULL));
  MPI_Win_create(memory, sizeof memory, sizeof(int), MPI_INFO_NULL, WORLD, &win);
  MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
  FAILS(MPI_ERR_RMA_SYNC, "epoch", MPI_Put(&one, 1, MPI_INT, peer, 0, 1, MPI_INT, win));
  FAILS(MPI_ERR_RMA_SYNC, "not locked", MPI_Win_unlock(peer, win));
  FAILS(MPI_ERR_RMA_SYNC, "MPI_Win_post", MPI_Win_wait(win));
  FAILS(MPI_ERR_LOCKTYPE, "neither", MPI_Win_lock(99, peer, 0, win));
  FAILS(MPI_ERR_ASSERT, "assertion", MPI_Win_fence(64, win));
  FAILS(MPI_ERR_RMA_FLAVOR, "not dynamic", MPI_Win_attach(win, got, sizeof got));
  MPI_Win_fence(0, win);
  MPI_Win_lock_all(0, win);
  CHECK(!MPI_Put(&one, 1, MPI_INT, MPI_PROC_NULL, 0, 1, MPI_INT, win));
  FAILS(MPI_ERR_RANK, "not among", MPI_Put(&one, 1, MPI_INT, size, 0, 1, MPI_INT, win));
  FAILS(MPI_ERR_RMA_RANGE, "16 bytes", MPI_Get(got, 2, MPI_INT, peer, 3, 2, MPI_INT, win));
  FAILS(MPI_ERR_DISP, "negative", MPI_Get(got, 1, MPI_INT, peer, -1, 1, MPI_INT, win));
  FAILS(MPI_ERR_TRUNCATE, "8 bytes", MPI_Put(got, 2, MPI_INT, peer, 0, 1, MPI_INT, win));
  FAILS(MPI_ERR_TYPE, "same", MPI_Accumulate(&one, 1, MPI_INT, peer, 0, 1, MPI_FLOAT, MPI_SUM, win));
  FAILS(MPI_ERR_OP, "MPI_NO_OP", MPI_Accumulate(&one, 1, MPI_INT, peer, 0, 1, MPI_INT, MPI_NO_OP, win));
  FAILS(MPI_ERR_RMA_SYNC, "locked", MPI_Win_free(&win));
  MPI_Win_unlock_all(win);
  FAILS(MPI_ERR_RMA_SYNC, "epoch", MPI_Get(got, 1, MPI_INT, peer, 0, 1, MPI_INT, win));
  MPI_Win_free(&win);

  MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &win);
  MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
  MPI_Win_lock(MPI_LOCK_SHARED, peer, 0, win);
  MPI_Put(&one, 1, MPI_INT, peer, 4096, 1, MPI_INT, win);
  FAILS(MPI_ERR_RMA_RANGE, "attached", MPI_Win_unlock(peer, win));
  MPI_Win_free(&win);
}

int main(int argc, char **argv) {
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(WORLD, &rank);
  MPI_Comm_size(WORLD, &size);
  MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
  a_shared_window_is_one_array();
  tickets_are_handed_out_once();
  puts_and_gets_on_allocated_memory();
  if (argc > 1) a_passive_target_needs_no_call();
  if (argc > 1) a_rank_that_watches_its_own_window_serves_the_others(0);
  a_rank_that_watches_its_own_window_serves_the_others(1);
  each_put_finds_its_own_window_until_that_is_freed();
  wrong_accesses();
  return finish();
}
