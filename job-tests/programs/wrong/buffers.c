/* Misused types, buffers and requests, which a real fabric may let pass. For 2 ranks. */
#include "cases.h"

enum { LARGE = 1 << 16 };
static int data[LARGE];

static void ints_received_as_floats(void) {
  if (rank == 0) MPI_Send(data, 4, MPI_INT, 1, 0, WORLD);
  else MPI_Recv(data, 4, wrong ? MPI_FLOAT : MPI_INT, 0, 0, WORLD, IGNORE);
}

static void attach(void) {
  static char space[4 * sizeof(int) + MPI_BSEND_OVERHEAD];
  MPI_Buffer_attach(space, sizeof space);
}

static void buffered_column_received_as_floats(void) {
  MPI_Datatype column;
  MPI_Type_vector(4, 1, 8, MPI_INT, &column);
  MPI_Type_commit(&column);
  attach();
  for (int at = 0; at < 32; at++) data[at] = at;
  if (rank == 0) MPI_Bsend(data, 1, column, 1, 0, WORLD);
  else MPI_Recv(data, 4, wrong ? MPI_FLOAT : MPI_INT, 0, 0, WORLD, IGNORE);
  if (rank == 1 && data[3] != 24) MPI_Abort(WORLD, 1);
  MPI_Type_free(&column);
}

static void ints_replaced_by_floats(void) {
  MPI_Datatype type = wrong && rank == 1 ? MPI_FLOAT : MPI_INT;
  MPI_Sendrecv_replace(data, 4, type, 1 - rank, 0, 1 - rank, 0, WORLD, IGNORE);
}

static void struct_fields_in_another_order(void) {
  int lengths[2] = {1, 1}, swap = wrong && rank == 1;
  MPI_Aint offsets[2] = {0, 8};
  MPI_Datatype fields[2] = {swap ? MPI_DOUBLE : MPI_INT, swap ? MPI_INT : MPI_DOUBLE}, pair;
  MPI_Type_create_struct(2, lengths, offsets, fields, &pair);
  MPI_Type_commit(&pair);
  if (rank == 0) MPI_Send(data, 3, pair, 1, 0, WORLD);
  else MPI_Recv(data, 5, pair, 0, 0, WORLD, IGNORE);
  MPI_Type_free(&pair);
}

static void change_send_buffer(int count) {
  MPI_Request request;
  if (rank == 1) return (void)MPI_Recv(data, count, MPI_INT, 0, 0, WORLD, IGNORE);
  MPI_Isend(data, count, MPI_INT, 1, 0, WORLD, &request);
  if (wrong) data[count - 1]++;
  MPI_Wait(&request, IGNORE);
  data[count - 1]++;
}

static void small_send_buffer_changed(void) { change_send_buffer(1); }
static void large_send_buffer_changed(void) { change_send_buffer(LARGE); }

static void persistent_send_buffer_changed(void) {
  MPI_Request request;
  if (rank == 0) MPI_Send_init(data, 4, MPI_INT, 1, 0, WORLD, &request);
  else MPI_Recv_init(data, 4, MPI_INT, 0, 0, WORLD, &request);
  for (int round = 0; round < 2; round++) {
    MPI_Start(&request);
    if (wrong && rank == 0) data[0]++;
    MPI_Wait(&request, IGNORE);
    data[0]++;
  }
  MPI_Request_free(&request);
}

/* Rank 1 receives `count` items of `type` at `data` and `offset` ints further on. */
static void receive_twice(MPI_Datatype type, int count, int offset) {
  MPI_Request requests[2];
  for (int at = 0; at < 2; at++)
    if (rank == 0) MPI_Isend(data, 4, MPI_INT, 1, at, WORLD, &requests[at]);
    else MPI_Irecv(data + at * offset, count, type, 0, at, WORLD, &requests[at]);
  MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
}

static void receives_overlap(void) { receive_twice(MPI_INT, 4, wrong ? 3 : 4); }

/* Two columns of a matrix lie between each other without touching. */
static void strided_receives_overlap(void) {
  MPI_Datatype column;
  MPI_Type_vector(4, 1, 8, MPI_INT, &column);
  MPI_Type_commit(&column);
  receive_twice(column, 1, wrong ? 8 : 1);
  MPI_Type_free(&column);
}

static void receive_into_a_buffer_being_sent(void) {
  MPI_Request request;
  MPI_Isend(data, 4, MPI_INT, 1 - rank, 0, WORLD, &request);
  MPI_Recv(data + (wrong ? 0 : 4), 4, MPI_INT, 1 - rank, 0, WORLD, IGNORE);
  MPI_Wait(&request, IGNORE);
}

static void buffer_of_a_reduction_changed(void) {
  MPI_Request request;
  MPI_Iallreduce(data, data + 4, 4, MPI_INT, MPI_SUM, WORLD, &request);
  if (wrong && rank == 0) data[0]++;
  MPI_Wait(&request, IGNORE);
  data[0]++;
}

static void gathered_blocks_overlap(void) {
  int counts[2] = {4, 4}, places[2] = {0, wrong ? 3 : 4};
  MPI_Gatherv(data + 8, 4, MPI_INT, data, counts, places, MPI_INT, 0, WORLD);
}

static void send_request_leaked(void) {
  MPI_Request request;
  if (rank == 1) return (void)MPI_Recv(data, 1, MPI_INT, 0, 0, WORLD, IGNORE);
  MPI_Isend(data, 1, MPI_INT, 1, 0, WORLD, &request);
  if (!wrong) MPI_Request_free(&request);
}

static void receive_request_leaked(void) {
  MPI_Request request;
  MPI_Irecv(data, 1, MPI_INT, 1 - rank, 0, WORLD, &request);
  if (wrong) return;
  MPI_Cancel(&request);
  MPI_Wait(&request, IGNORE);
}

static void buffered_message_never_received(void) {
  attach();
  if (rank == 0) MPI_Bsend(data, 1, MPI_INT, 1, 3, WORLD);
  else if (!wrong) MPI_Recv(data, 1, MPI_INT, 0, 3, WORLD, IGNORE);
}

static void buffered_request_leaked(void) {
  MPI_Request request;
  if (rank == 1) return (void)MPI_Recv(data, 1, MPI_INT, 0, 0, WORLD, IGNORE);
  attach();
  MPI_Ibsend(data, 1, MPI_INT, 1, 0, WORLD, &request);
  if (!wrong) MPI_Wait(&request, IGNORE);
}

static void probed_message_never_received(void) {
  MPI_Request request;
  MPI_Message message;
  MPI_Isend(data, 1, MPI_INT, 1 - rank, 0, WORLD, &request), MPI_Request_free(&request);
  MPI_Mprobe(1 - rank, 0, WORLD, &message, IGNORE);
  if (!wrong || rank == 0) MPI_Mrecv(data + 1, 1, MPI_INT, &message, IGNORE);
}

static void last_message_never_received(void) {
  MPI_Request request;
  for (int at = 0; at < 3; at++)
    if (rank == 0) MPI_Isend(data, 1, MPI_INT, 1, at, WORLD, &request), MPI_Request_free(&request);
    else if (at < 2 || !wrong) MPI_Recv(data, 1, MPI_INT, 0, at, WORLD, IGNORE);
}

int main(int argc, char **argv) {
  static const struct test_case cases[] = {
      CASE(ints_received_as_floats), CASE(struct_fields_in_another_order),
      CASE(small_send_buffer_changed), CASE(large_send_buffer_changed), CASE(receives_overlap),
      CASE(persistent_send_buffer_changed),
      CASE(strided_receives_overlap), CASE(receive_into_a_buffer_being_sent),
      CASE(buffer_of_a_reduction_changed), CASE(gathered_blocks_overlap),
      CASE(send_request_leaked), CASE(receive_request_leaked),
      CASE(buffered_column_received_as_floats), CASE(ints_replaced_by_floats),
      CASE(buffered_request_leaked), CASE(probed_message_never_received),
      CASE(buffered_message_never_received), CASE(last_message_never_received), {0}};
  return run_case(argc, argv, cases);
}
