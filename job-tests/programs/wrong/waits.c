/* Point-to-point calls that wait for ever, always or only in some schedules. */
#include "cases.h"

static int value, other, large[1 << 16];

static void send_to(int dest, int tag) { MPI_Send(&rank, 1, MPI_INT, dest, tag, WORLD); }
static void receive_from(int source, int tag) { MPI_Recv(&value, 1, MPI_INT, source, tag, WORLD, IGNORE); }

static void both_receive_first(void) {
  if (rank == 0 && !wrong) send_to(1, 0);
  receive_from(1 - rank, 0);
  if (rank == 1 || wrong) send_to(1 - rank, 0);
}

/* Works wherever small sends are buffered, which MPI does not promise. */
static void both_send_first(void) {
  if (rank == 0 && !wrong) receive_from(1, 0);
  send_to(1 - rank, 0);
  if (rank == 1 || wrong) receive_from(1 - rank, 0);
}

static void ring_of_large_sends(void) {
  int next = (rank + 1) % ranks, previous = (rank + ranks - 1) % ranks, count = 1 << 16;
  if (wrong) {
    MPI_Send(large, count, MPI_INT, next, 0, WORLD);
    MPI_Recv(large, count, MPI_INT, previous, 0, WORLD, IGNORE);
  } else {
    MPI_Sendrecv_replace(large, count, MPI_INT, next, 0, previous, 0, WORLD, IGNORE);
  }
}

static void synchronous_send_to_self(void) {
  MPI_Request request;
  if (!wrong) MPI_Irecv(&value, 1, MPI_INT, rank, 0, WORLD, &request);
  MPI_Ssend(&rank, 1, MPI_INT, rank, 0, WORLD);
  if (wrong) MPI_Irecv(&value, 1, MPI_INT, rank, 0, WORLD, &request);
  MPI_Wait(&request, IGNORE);
}

static void tags_received_in_reverse(void) {
  for (int tag = 0; tag < 2; tag++) rank == 0 ? send_to(1, tag) : receive_from(0, wrong ? 1 - tag : tag);
}

static void wrong_tag(void) { rank == 0 ? send_to(1, 7) : receive_from(0, wrong ? 8 : 7); }

static void wrong_source(void) {
  if (rank == 1) send_to(0, 0);
  if (rank == 0) receive_from(wrong ? 2 : 1, 0);
}

static void wrong_destination(void) {
  if (rank == 1) send_to(wrong ? 2 : 0, 0);
  if (rank == 0) receive_from(1, 0);
}

static void wrong_communicator(void) {
  MPI_Comm copy;
  MPI_Comm_dup(WORLD, &copy);
  if (rank == 0) MPI_Send(&rank, 1, MPI_INT, 1, 0, copy);
  else MPI_Recv(&value, 1, MPI_INT, 0, 0, wrong ? WORLD : copy, IGNORE);
  MPI_Comm_free(&copy);
}

/* For 4 ranks. The communicator's name is for the tests of reports, where it must stay text. */
static void cycle_in_half_of_the_world(void) {
  MPI_Comm half;
  MPI_Comm_split(WORLD, rank / 2, rank, &half);
  MPI_Comm_set_name(half, "</script><img src=x>\033[2J");
  if (rank == 0 || (rank == 2 && !wrong)) MPI_Send(&rank, 1, MPI_INT, 1, 0, half);
  else MPI_Recv(&value, 1, MPI_INT, 1 - rank % 2, 0, half, IGNORE);
  MPI_Comm_free(&half);
}

static void one_receive_too_many(void) {
  if (rank > 0) send_to(0, 0);
  for (int at = wrong ? 0 : 1; rank == 0 && at < ranks; at++) receive_from(MPI_ANY_SOURCE, 0);
}

static void wildcard_takes_a_later_receives_message(void) {
  if (rank > 0) return send_to(0, 0);
  receive_from(wrong ? MPI_ANY_SOURCE : 1, 0);
  receive_from(2, 0);
}

/* A fast rank's second message is taken for a slow rank's first. */
static void wildcards_mix_two_phases(void) {
  for (int phase = 0; rank > 0 && phase < 2; phase++) send_to(0, phase);
  if (rank > 0) return;
  for (int at = 1; at < ranks; at++) receive_from(MPI_ANY_SOURCE, wrong ? MPI_ANY_TAG : 0);
  for (int at = 1; at < ranks; at++) receive_from(at, 1);
}

static void waitany_order_is_assumed(void) {
  MPI_Request requests[2];
  int first;
  if (rank > 0) {
    send_to(0, 0);
    return receive_from(0, 0);
  }
  MPI_Irecv(&value, 1, MPI_INT, 1, 0, WORLD, &requests[0]);
  MPI_Irecv(&other, 1, MPI_INT, 2, 0, WORLD, &requests[1]);
  MPI_Waitany(2, requests, &first, IGNORE);
  send_to(1 + first, 0);
  MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
  send_to(wrong ? 2 : 2 - first, 0);
}

/* A barrier does not promise that an earlier message has arrived. */
static void one_probe_is_trusted(void) {
  MPI_Request request = MPI_REQUEST_NULL;
  int arrived = 0;
  if (rank == 1) MPI_Issend(&rank, 1, MPI_INT, 0, 0, WORLD, &request);
  MPI_Barrier(WORLD);
  if (rank == 0) do MPI_Iprobe(1, 0, WORLD, &arrived, IGNORE); while (!arrived && !wrong);
  if (arrived) receive_from(1, 0);
  MPI_Wait(&request, IGNORE);
}

static void probe_for_a_message_already_taken(void) {
  if (rank == 1) return send_to(0, 0);
  if (!wrong) MPI_Probe(1, 0, WORLD, IGNORE);
  receive_from(1, 0);
  if (wrong) MPI_Probe(1, 0, WORLD, IGNORE);
}

static void wait_before_the_send(void) {
  MPI_Request requests[2] = {MPI_REQUEST_NULL, MPI_REQUEST_NULL};
  MPI_Irecv(&value, 1, MPI_INT, (rank + 1) % ranks, 0, WORLD, &requests[0]);
  if (wrong) MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
  MPI_Isend(&rank, 1, MPI_INT, (rank + ranks - 1) % ranks, 0, WORLD, &requests[1]);
  MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
}

static void test_loop_on_a_wrong_tag(void) {
  MPI_Request request;
  if (rank == 1) return send_to(0, 7);
  MPI_Irecv(&value, 1, MPI_INT, 1, wrong ? 8 : 7, WORLD, &request);
  for (int done = 0; !done;) MPI_Test(&request, &done, IGNORE);
}

static void both_probe_in_a_loop(void) {
  if (rank == 0 && !wrong) send_to(1, 0);
  for (int arrived = 0; !arrived;) MPI_Iprobe(1 - rank, 0, WORLD, &arrived, IGNORE);
  receive_from(1 - rank, 0);
  if (rank == 1 || wrong) send_to(1 - rank, 0);
}

int main(int argc, char **argv) {
  static const struct test_case cases[] = {
      CASE(both_receive_first), CASE(both_send_first), CASE(ring_of_large_sends),
      CASE(synchronous_send_to_self), CASE(tags_received_in_reverse), CASE(wrong_tag),
      CASE(wrong_source), CASE(wrong_destination), CASE(wrong_communicator),
      CASE(cycle_in_half_of_the_world),
      CASE(one_receive_too_many), CASE(wildcard_takes_a_later_receives_message),
      CASE(wildcards_mix_two_phases), CASE(waitany_order_is_assumed), CASE(one_probe_is_trusted),
      CASE(probe_for_a_message_already_taken), CASE(wait_before_the_send),
      CASE(test_loop_on_a_wrong_tag), CASE(both_probe_in_a_loop), {0}};
  return run_case(argc, argv, cases);
}
