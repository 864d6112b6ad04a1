/* Calls that do not match in form or type, and rules that a library may let pass. For 2 ranks. */
#include "cases.h"

static union { int whole; float real; } in[64], out[64];
static const int ones[2] = {1, 1}, starts[2] = {0, 1};

static int odd(void) { return wrong && rank == 1; }
static MPI_Datatype own_type(void) { return odd() ? MPI_FLOAT : MPI_INT; }

static void blocking_meets_nonblocking(void) {
  MPI_Request request = MPI_REQUEST_NULL;
  if (odd()) MPI_Allreduce(in, out, 1, MPI_INT, MPI_SUM, WORLD);
  else MPI_Iallreduce(in, out, 1, MPI_INT, MPI_SUM, WORLD, &request);
  MPI_Wait(&request, IGNORE);
}

static void run_once(MPI_Request request) {
  MPI_Start(&request);
  MPI_Wait(&request, IGNORE);
  MPI_Request_free(&request);
}

static void blocking_meets_persistent(void) {
  MPI_Request request;
  if (odd()) return (void)MPI_Bcast(in, 1, MPI_INT, 0, WORLD);
  MPI_Bcast_init(in, 1, MPI_INT, 0, WORLD, MPI_INFO_NULL, &request);
  run_once(request);
}

static void persistent_calls_have_other_roots(void) {
  MPI_Request request;
  MPI_Reduce_init(in, out, 1, MPI_INT, MPI_SUM, odd(), WORLD, MPI_INFO_NULL, &request);
  run_once(request);
}

static void dup_meets_idup(void) {
  MPI_Comm copy;
  MPI_Request request = MPI_REQUEST_NULL;
  if (odd()) MPI_Comm_dup(WORLD, &copy);
  else MPI_Comm_idup(WORLD, &copy, &request);
  MPI_Wait(&request, IGNORE);
  MPI_Comm_free(&copy);
}

static void allgatherv_of_other_types(void) {
  MPI_Allgatherv(in, 1, own_type(), out, ones, starts, own_type(), WORLD);
}

static void own_block_of_another_type(void) {
  MPI_Gatherv(in, 1, own_type(), out, ones, starts, MPI_INT, 0, MPI_COMM_SELF);
}

static void alltoallw_of_other_types(void) {
  int places[2] = {0, 4};
  MPI_Datatype sent[2] = {own_type(), MPI_INT}, received[2] = {MPI_INT, MPI_INT};
  MPI_Alltoallw(in, ones, places, sent, out, ones, places, received, WORLD);
}

static void neighbours_give_other_types(void) {
  MPI_Comm ring;
  MPI_Cart_create(WORLD, 1, &ranks, ones, 0, &ring);
  MPI_Neighbor_alltoallv(in, ones, starts, own_type(), out, ones, starts, own_type(), ring);
  MPI_Comm_free(&ring);
}

static void other_group_takes_another_type(void) {
  MPI_Comm both;
  MPI_Intercomm_create(MPI_COMM_SELF, 0, WORLD, 1 - rank, 0, &both);
  MPI_Bcast(in, 1, own_type(), rank == 0 ? MPI_ROOT : 0, both);
  MPI_Barrier(WORLD);
  MPI_Comm_free(&both);
}

static void keep(void *from, void *to, int *count, MPI_Datatype *type) {
  (void)from, (void)to, (void)count, (void)type;
}

static void reduce_by_own_operation(MPI_Datatype type, int is_predefined) {
  MPI_Op op;
  MPI_Op_create(keep, 1, &op);
  MPI_Allreduce(in, out, 1, type, is_predefined ? MPI_SUM : op, WORLD);
  MPI_Op_free(&op);
}

static void own_operation_on_other_types(void) { reduce_by_own_operation(own_type(), 0); }
static void own_operation_meets_a_sum(void) { reduce_by_own_operation(MPI_INT, odd()); }

static void sum_of_a_derived_type(void) {
  MPI_Datatype pair;
  MPI_Type_contiguous(2, MPI_INT, &pair);
  MPI_Type_commit(&pair);
  reduce_by_own_operation(pair, wrong);
  MPI_Type_free(&pair);
}

static void only_one_rank_reduces_in_place(void) {
  MPI_Allreduce(odd() ? (void *)in : MPI_IN_PLACE, out, 1, MPI_INT, MPI_SUM, WORLD);
}

static void put_of_another_type(void) {
  MPI_Win window;
  MPI_Win_create(out, sizeof out, 4, MPI_INFO_NULL, WORLD, &window);
  MPI_Win_fence(0, window);
  MPI_Put(in, 2, own_type(), 1 - rank, 0, 2, MPI_INT, window);
  MPI_Win_fence(0, window);
  MPI_Win_free(&window);
}

static void grids_wrap_differently(void) {
  MPI_Comm line;
  MPI_Cart_create(WORLD, 1, &ranks, (int[]){odd()}, 0, &line);
  MPI_Comm_free(&line);
}

static void groups_in_another_order(void) {
  MPI_Group all, team;
  MPI_Comm made;
  MPI_Comm_group(WORLD, &all);
  MPI_Group_incl(all, 2, (int[]){odd(), !odd()}, &team);
  MPI_Comm_create(WORLD, team, &made);
  MPI_Comm_free(&made);
  MPI_Group_free(&team);
  MPI_Group_free(&all);
}

static void request_of_a_collective_freed(void) {
  MPI_Request request;
  MPI_Ibarrier(WORLD, &request);
  if (wrong) MPI_Request_free(&request);
  else MPI_Wait(&request, IGNORE);
}

static void ready_send_before_its_receive(void) {
  MPI_Request request = MPI_REQUEST_NULL;
  if (wrong) MPI_Barrier(WORLD);
  if (rank == 1) MPI_Irecv(out, 1, MPI_INT, MPI_ANY_SOURCE, 0, WORLD, &request);
  if (!wrong) MPI_Barrier(WORLD);
  if (rank == 0) MPI_Rsend(in, 1, MPI_INT, 1, 0, WORLD);
  MPI_Wait(&request, IGNORE);
}

static void freed_receive_never_matched(void) {
  MPI_Request request;
  MPI_Irecv(out, 1, MPI_INT, 1 - rank, 0, WORLD, &request);
  if (!wrong) MPI_Cancel(&request);
  MPI_Request_free(&request);
}

static void receive_type_names_a_place_twice(void) {
  MPI_Datatype two;
  MPI_Type_indexed(2, ones, (int[]){2, rank == 0 || wrong ? 2 : 0}, MPI_INT, &two);
  MPI_Type_commit(&two);
  if (rank == 0) MPI_Send(in, 1, two, 1, 0, WORLD);
  else MPI_Recv(out, 1, two, 0, 0, WORLD, IGNORE);
  MPI_Type_free(&two);
}

int main(int argc, char **argv) {
  static const struct test_case cases[] = {
      CASE(blocking_meets_nonblocking), CASE(blocking_meets_persistent),
      CASE(persistent_calls_have_other_roots), CASE(dup_meets_idup),
      CASE(allgatherv_of_other_types), CASE(own_block_of_another_type),
      CASE(alltoallw_of_other_types), CASE(neighbours_give_other_types),
      CASE(other_group_takes_another_type), CASE(own_operation_on_other_types),
      CASE(own_operation_meets_a_sum), CASE(sum_of_a_derived_type),
      CASE(only_one_rank_reduces_in_place), CASE(put_of_another_type), CASE(grids_wrap_differently),
      CASE(groups_in_another_order), CASE(request_of_a_collective_freed),
      CASE(ready_send_before_its_receive), CASE(freed_receive_never_matched),
      CASE(receive_type_names_a_place_twice), {0}};
  return run_case(argc, argv, cases);
}
