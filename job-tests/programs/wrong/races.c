/* One-sided accesses that race with each other. For 3 ranks, of which rank 0 is the target. */
#include "window_cases.h"

static void two_puts(void) {
  allocate();
  fence();
  if (rank > 0) put(0, wrong ? 0 : rank);
  fence();
  MPI_Win_free(&window);
}

static void put_and_get_of_one_origin(void) {
  int got;
  allocate();
  lock(0);
  if (rank == 1) {
    put(0, 0);
    wrong ? MPI_Win_flush_local(0, window) : MPI_Win_flush(0, window);
    get(&got, 0, 0);
  }
  unlock(0);
  MPI_Win_free(&window);
}

static void get_and_accumulate(void) {
  int got;
  allocate();
  fence();
  if (rank == 1) accumulate(0, 0, MPI_SUM);
  if (rank == 2 && wrong) get(&got, 0, 0);
  if (rank == 2 && !wrong) MPI_Fetch_and_op(NULL, &got, MPI_INT, 0, 0, MPI_NO_OP, window);
  fence();
  MPI_Win_free(&window);
}

static void accumulates_of_two_operations(void) {
  allocate();
  fence();
  if (rank > 0) accumulate(0, 0, wrong && rank == 2 ? MPI_PROD : MPI_SUM);
  fence();
  MPI_Win_free(&window);
}

static void accumulates_of_two_types(void) {
  short small = 1;
  allocate();
  fence();
  if (rank == 1) accumulate(0, 0, MPI_SUM);
  if (rank == 2) MPI_Accumulate(&small, 1, MPI_SHORT, 0, !wrong, 1, MPI_SHORT, MPI_SUM, window);
  fence();
  MPI_Win_free(&window);
}

static void accumulates_that_do_not_line_up(void) {
  long pair[2] = {1, 1};
  allocate();
  fence();
  if (rank > 0) MPI_Accumulate(pair, 2, MPI_LONG, 0, (wrong ? 1 : 2) * rank, 2, MPI_LONG, MPI_BOR, window);
  fence();
  MPI_Win_free(&window);
}

static void interleaved_columns(void) {
  int column[4] = {0};
  MPI_Datatype strided;
  MPI_Type_vector(4, 1, rank == 2 && wrong ? 3 : 2, MPI_INT, &strided);
  MPI_Type_commit(&strided);
  allocate();
  fence();
  if (rank > 0) MPI_Put(column, 4, MPI_INT, 0, rank - 1, 1, strided, window);
  fence();
  MPI_Type_free(&strided);
  MPI_Win_free(&window);
}

static void shared_locks_do_not_exclude(void) {
  allocate();
  MPI_Win_lock(wrong || rank == 1 ? MPI_LOCK_SHARED : MPI_LOCK_EXCLUSIVE, 0, 0, window);
  if (rank > 0) put(0, 0);
  unlock(0);
  MPI_Win_free(&window);
}

static void barrier_without_a_flush(void) {
  int got;
  allocate();
  MPI_Win_lock_all(0, window);
  if (rank == 1) put(0, 0);
  wrong ? MPI_Win_flush(2, window) : MPI_Win_flush_all(window);
  MPI_Barrier(WORLD);
  if (rank == 2) get(&got, 0, 0);
  MPI_Win_unlock_all(window);
  MPI_Win_free(&window);
}

static void wait_for_a_put_is_only_local(void) {
  MPI_Request request;
  int got;
  allocate();
  lock(0);
  if (rank == 1) {
    if (wrong) MPI_Rput(&one, 1, MPI_INT, 0, 0, 1, MPI_INT, window, &request);
    else MPI_Rget(&got, 1, MPI_INT, 0, 0, 1, MPI_INT, window, &request);
    MPI_Wait(&request, IGNORE);
    tell(2);
  } else if (rank == 2) {
    hear(1);
    put(0, 0);
  }
  unlock(0);
  MPI_Win_free(&window);
}

static void locked_put(void) {
  lock(0);
  put(0, 0);
  unlock(0);
}

static void standard_send_orders_one_way(void) {
  allocate();
  if (rank == 1) {
    locked_put();
    hear(2);
  } else if (rank == 2) {
    wrong ? MPI_Send(NULL, 0, MPI_INT, 1, 0, WORLD) : MPI_Ssend(NULL, 0, MPI_INT, 1, 0, WORLD);
    locked_put();
  }
  MPI_Win_free(&window);
}

static void probe_comes_too_late(void) {
  allocate();
  if (rank == 1) {
    locked_put();
    tell(2);
  } else if (rank == 2) {
    if (!wrong) MPI_Probe(1, 0, WORLD, IGNORE);
    locked_put();
    hear(1);
  }
  MPI_Win_free(&window);
}

static void broadcast_from_the_wrong_root(void) {
  int word = 0;
  allocate();
  if (rank == 1) locked_put();
  MPI_Bcast(&word, 1, MPI_INT, wrong ? 2 : 1, WORLD);
  if (rank == 2) locked_put();
  MPI_Win_free(&window);
}

/* The word passes through a rank that has no window. */
static void relay_before_the_unlock(void) {
  static int memory[CELLS];
  MPI_Comm pair;
  MPI_Comm_split(WORLD, rank == 2, 0, &pair);
  if (rank < 2) MPI_Win_create(memory, sizeof memory, sizeof(int), MPI_INFO_NULL, pair, &window);
  if (rank == 1) {
    lock(0);
    put(0, 0);
    if (wrong) tell(2);
    unlock(0);
    if (!wrong) tell(2);
  } else {
    hear(rank == 2 ? 1 : 2);
    rank == 2 ? tell(0) : locked_put();
  }
  if (rank < 2) MPI_Win_free(&window);
  MPI_Comm_free(&pair);
}

static void two_origins_in_one_exposure(void) {
  allocate();
  if (rank == 0) {
    for (int first = 1; first <= 2; first += 1 + wrong) {
      post_or_start(1, first, first + wrong, 0);
      MPI_Win_wait(window);
    }
  } else {
    post_or_start(0, 0, 0, 0);
    put(0, 0);
    MPI_Win_complete(window);
  }
  MPI_Win_free(&window);
}

static void flag_overtakes_its_data(void) {
  int flag = 0, got;
  allocate();
  MPI_Win_lock_all(0, window);
  if (rank == 1) {
    put(0, 1);
    if (!wrong) MPI_Win_flush(0, window);
    accumulate(0, 0, MPI_REPLACE);
    MPI_Win_flush_local(0, window);
  }
  while (rank == 2 && !flag) {
    MPI_Fetch_and_op(NULL, &flag, MPI_INT, 0, 0, MPI_NO_OP, window);
    MPI_Win_flush(0, window);
  }
  if (rank == 2) get(&got, 0, 1);
  if (rank == 1) hear(2);
  if (rank == 2) tell(1);
  MPI_Win_unlock_all(window);
  MPI_Win_free(&window);
}

static void spin_lock_released_too_soon(void) {
  int none = 0, held = 1, count;
  allocate();
  MPI_Win_lock_all(0, window);
  while (held) {
    MPI_Compare_and_swap(&one, &none, &held, MPI_INT, 0, 0, window);
    MPI_Win_flush(0, window);
  }
  get(&count, 0, 1);
  MPI_Win_flush(0, window);
  count++;
  if (!wrong) MPI_Put(&count, 1, MPI_INT, 0, 1, 1, MPI_INT, window);
  MPI_Win_flush(0, window);
  MPI_Accumulate(&none, 1, MPI_INT, 0, 0, 1, MPI_INT, MPI_REPLACE, window);
  if (wrong) MPI_Put(&count, 1, MPI_INT, 0, 1, 1, MPI_INT, window);
  MPI_Win_unlock_all(window);
  MPI_Win_free(&window);
}

static void puts_to_attached_memory(void) {
  static int memory[CELLS];
  MPI_Aint address;
  MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &window);
  MPI_Win_attach(window, memory, sizeof memory);
  MPI_Get_address(memory, &address);
  MPI_Bcast(&address, 1, MPI_AINT, 0, WORLD);
  fence();
  if (rank > 0) MPI_Put(&one, 1, MPI_INT, 0, address + rank * (wrong ? 3 : 4), 1, MPI_INT, window);
  fence();
  MPI_Win_detach(window, memory);
  MPI_Win_free(&window);
}

static void puts_through_two_windows(void) {
  static int memory[CELLS];
  MPI_Win other;
  expose(memory);
  MPI_Win_create(memory + 4, sizeof(int), 1, MPI_INFO_NULL, WORLD, &other);
  fence();
  MPI_Win_fence(0, other);
  if (rank == 1) put(0, wrong ? 4 : 3);
  if (rank == 2) MPI_Put(&one, 1, MPI_INT, 0, 0, 1, MPI_INT, other);
  fence();
  MPI_Win_fence(0, other);
  MPI_Win_free(&other);
  MPI_Win_free(&window);
}

static void get_into_a_cell_that_is_read(void) {
  int got;
  allocate();
  fence();
  if (rank == 0) get(&cells[!wrong], 2, 5);
  if (rank == 1) get(&got, 0, 0);
  fence();
  MPI_Win_free(&window);
}

static void receive_into_a_cell_that_is_put(void) {
  allocate();
  fence();
  if (rank == 1) put(0, 0);
  if (rank == 2) MPI_Send(&one, 1, MPI_INT, 0, 0, WORLD);
  if (rank == 0) MPI_Recv(&cells[!wrong], 1, MPI_INT, 2, 0, WORLD, IGNORE);
  fence();
  MPI_Win_free(&window);
}

int main(int argc, char **argv) {
  static const struct test_case cases[] = {
      CASE(two_puts), CASE(put_and_get_of_one_origin), CASE(get_and_accumulate),
      CASE(accumulates_of_two_operations), CASE(accumulates_of_two_types),
      CASE(accumulates_that_do_not_line_up), CASE(interleaved_columns),
      CASE(shared_locks_do_not_exclude), CASE(barrier_without_a_flush),
      CASE(wait_for_a_put_is_only_local), CASE(standard_send_orders_one_way),
      CASE(probe_comes_too_late), CASE(broadcast_from_the_wrong_root),
      CASE(relay_before_the_unlock), CASE(two_origins_in_one_exposure),
      CASE(flag_overtakes_its_data), CASE(spin_lock_released_too_soon),
      CASE(puts_to_attached_memory), CASE(puts_through_two_windows),
      CASE(get_into_a_cell_that_is_read), CASE(receive_into_a_cell_that_is_put), {0}};
  return run_case(argc, argv, cases);
}
