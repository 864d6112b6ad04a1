/* Collective calls on which the ranks disagree, or that some never reach. */
#include "cases.h"

static int in[64], out[64];

/* Whether this is the rank that makes the mistake. */
static int odd(void) { return wrong && rank == 1; }

static void bcast_against_barrier(void) {
  if (odd()) MPI_Barrier(WORLD);
  else MPI_Bcast(in, 1, MPI_INT, 0, WORLD);
}

static void collectives_in_another_order(void) {
  if (odd()) MPI_Allreduce(in, out, 1, MPI_INT, MPI_SUM, WORLD);
  MPI_Allgather(in, 1, MPI_INT, out, 1, MPI_INT, WORLD);
  if (!odd()) MPI_Allreduce(in, out, 1, MPI_INT, MPI_SUM, WORLD);
}

static void each_thinks_it_is_the_root(void) { MPI_Bcast(in, 1, MPI_INT, wrong ? rank : 0, WORLD); }
static void each_thinks_the_other_is_the_root(void) { MPI_Bcast(in, 1, MPI_INT, wrong ? 1 - rank : 0, WORLD); }
static void reduce_to_different_roots(void) { MPI_Reduce(in, out, 1, MPI_INT, MPI_SUM, odd() ? 2 : 0, WORLD); }
static void different_operations(void) { MPI_Allreduce(in, out, 1, MPI_INT, odd() ? MPI_MAX : MPI_SUM, WORLD); }
static void different_counts(void) { MPI_Bcast(in, odd() ? 8 : 4, MPI_INT, 0, WORLD); }
static void different_types(void) { MPI_Bcast(in, 4, odd() ? MPI_FLOAT : MPI_INT, 0, WORLD); }
static void gather_of_a_short_piece(void) { MPI_Gather(in, odd() ? 1 : 2, MPI_INT, out, 2, MPI_INT, 0, WORLD); }

static void gatherv_of_a_long_piece(void) {
  int counts[3] = {1, 2, 3}, places[3] = {0, 8, 16};
  MPI_Gatherv(in, counts[rank] + odd(), MPI_INT, out, counts, places, MPI_INT, 0, WORLD);
}

static void gatherv_of_an_empty_piece(void) {
  int counts[3] = {1, 1, 1}, places[3] = {0, 1, 2};
  MPI_Gatherv(in, !odd(), MPI_INT, out, counts, places, MPI_INT, 0, WORLD);
}

static void scatter_to_another_type(void) { MPI_Scatter(in, 2, MPI_INT, out, 2, odd() ? MPI_FLOAT : MPI_INT, 0, WORLD); }

/* Packed data may meet any type, so only the counts can be wrong. */
static void packed_bcast_of_another_size(void) {
  if (rank == 1) MPI_Bcast(in, wrong ? 12 : 16, MPI_PACKED, 0, WORLD);
  else MPI_Bcast(in, 4, MPI_INT, 0, WORLD);
}

static void one_rank_skips_the_barrier(void) {
  if (!odd()) MPI_Barrier(WORLD);
}

static void receive_before_the_barrier(void) {
  if (rank == 0 && wrong) MPI_Recv(in, 1, MPI_INT, 1, 0, WORLD, IGNORE);
  MPI_Barrier(WORLD);
  if (rank == 0 && !wrong) MPI_Recv(in, 1, MPI_INT, 1, 0, WORLD, IGNORE);
  if (rank == 1) MPI_Send(in, 1, MPI_INT, 0, 0, WORLD);
}

/* Works wherever the root of a broadcast returns early, which MPI does not promise. */
static void bcast_is_assumed_not_to_wait(void) {
  if (odd()) MPI_Recv(out, 1, MPI_INT, 0, 0, WORLD, IGNORE);
  MPI_Bcast(in, 1, MPI_INT, 0, WORLD);
  if (rank == 0) MPI_Send(out, 1, MPI_INT, 1, 0, WORLD);
  if (rank == 1 && !wrong) MPI_Recv(out, 1, MPI_INT, 0, 0, WORLD, IGNORE);
}

static void communicators_in_another_order(void) {
  MPI_Comm copy;
  MPI_Comm_dup(WORLD, &copy);
  MPI_Barrier(odd() ? copy : WORLD);
  MPI_Barrier(odd() ? WORLD : copy);
  MPI_Comm_free(&copy);
}

static void ibarrier_that_one_never_starts(void) {
  MPI_Request request = MPI_REQUEST_NULL;
  if (!odd()) MPI_Ibarrier(WORLD, &request);
  MPI_Wait(&request, IGNORE);
}

int main(int argc, char **argv) {
  static const struct test_case cases[] = {
      CASE(bcast_against_barrier), CASE(collectives_in_another_order),
      CASE(each_thinks_it_is_the_root), CASE(each_thinks_the_other_is_the_root),
      CASE(reduce_to_different_roots), CASE(different_operations), CASE(different_counts),
      CASE(different_types), CASE(gather_of_a_short_piece), CASE(gatherv_of_a_long_piece),
      CASE(gatherv_of_an_empty_piece),
      CASE(scatter_to_another_type), CASE(packed_bcast_of_another_size), CASE(one_rank_skips_the_barrier),
      CASE(receive_before_the_barrier), CASE(bcast_is_assumed_not_to_wait),
      CASE(communicators_in_another_order), CASE(ibarrier_that_one_never_starts), {0}};
  return run_case(argc, argv, cases);
}
