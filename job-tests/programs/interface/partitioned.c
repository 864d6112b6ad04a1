/* Partitioned sends round a ring. With an argument, the ranks make that mistake. */
#include "check.h"

static int rank, next, previous;

static int value(int from, int round, int at) { return from * 1000003 + round * 7919 + at; }

/* The two ends cut `total` integers differently, and the receiver's have gaps of `stride`. */
static void ring(int total, int sent, int received, int stride) {
  int *out = calloc(total + 1, sizeof *out), *in = calloc(total * stride + 1, sizeof *in), flag;
  int each = total / sent, room = total / received;
  MPI_Request requests[2];
  MPI_Status statuses[2];
  MPI_Datatype spaced;
  MPI_Type_create_resized(MPI_INT, 0, stride * sizeof(int), &spaced);
  MPI_Type_commit(&spaced);
  MPI_Psend_init(out, sent, each, MPI_INT, next, 3, WORLD, MPI_INFO_NULL, &requests[0]);
  MPI_Precv_init(in, received, room, spaced, previous, 3, WORLD, MPI_INFO_NULL, &requests[1]);
  MPI_Type_free(&spaced);
  for (int round = 0; round < 3; round++) {
    MPI_Startall(2, requests);
    for (int part = sent - 1; part >= 0; part--) {
      for (int at = part * each; at < (part + 1) * each; at++) out[at] = value(rank, round, at);
      if (round == 0) MPI_Pready(part, requests[0]);
    }
    if (round == 1) MPI_Pready_range(0, sent - 1, requests[0]);
    for (int part = 0; round == 2 && part < sent; part += 2)
      MPI_Pready_list(part + 1 < sent ? 2 : 1, (int[]){part, part + 1}, requests[0]);
    for (int part = 0; part < received; part++) {
      do MPI_Parrived(requests[1], part, &flag);
      while (!flag);
      for (int at = part * room; at < (part + 1) * room; at++)
        CHECK(in[at * stride] == value(previous, round, at) &&
              (stride == 1 || !in[at * stride + 1]));
    }
    MPI_Waitall(2, requests, statuses);
    CHECK(statuses[1].MPI_SOURCE == previous && statuses[1].MPI_TAG == 3);
    CHECK(count_of(&statuses[1], MPI_INT) == total);
  }
  MPI_Request_free(&requests[0]);
  MPI_Request_free(&requests[1]);
  free(out);
  free(in);
}

/* One partition arrives while another is held back, and no ordinary receive sees either. */
static void early_arrival(void) {
  int out[2] = {-1, 6}, in[2] = {0}, flag;
  MPI_Request send, receive;
  MPI_Precv_init(in, 2, 1, MPI_INT, previous, 0, WORLD, MPI_INFO_NULL, &receive);
  MPI_Psend_init(out, 2, 1, MPI_INT, next, 0, WORLD, MPI_INFO_NULL, &send);
  MPI_Parrived(receive, 0, &flag);
  CHECK(flag);
  MPI_Start(&receive);
  MPI_Start(&send);
  MPI_Pready(1, send);
  do MPI_Parrived(receive, 1, &flag);
  while (!flag);
  MPI_Parrived(receive, 0, &flag);
  CHECK(!flag && in[1] == 6);
  MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &flag, MPI_STATUS_IGNORE);
  CHECK(!flag);
  FAILS(MPI_ERR_REQUEST, "partition 1 is ready already", MPI_Pready_range(0, 1, send));
  FAILS(MPI_ERR_REQUEST, "ready already", MPI_Pready_list(2, (int[]){0, 0}, send));
  FAILS(MPI_ERR_ARG, "no partition 2", MPI_Pready(2, send));
  FAILS(MPI_ERR_ARG, "negative", MPI_Parrived(receive, -1, &flag));
  FAILS(MPI_ERR_REQUEST, "is a receive", MPI_Pready(0, receive));
  FAILS(MPI_ERR_REQUEST, "is a send", MPI_Parrived(send, 0, &flag));
  FAILS(MPI_ERR_REQUEST, "cannot be freed", MPI_Request_free(&send));
  FAILS(MPI_ERR_REQUEST, "cannot be cancelled", MPI_Cancel(&receive));
  MPI_Barrier(WORLD);
  out[0] = 5;
  CHECK(MPI_Pready(0, send) == MPI_SUCCESS);
  MPI_Wait(&send, MPI_STATUS_IGNORE);
  MPI_Wait(&receive, MPI_STATUS_IGNORE);
  CHECK(in[0] == 5);
  FAILS(MPI_ERR_REQUEST, "not been started", MPI_Pready(0, send));
  MPI_Request_free(&send);
  MPI_Request_free(&receive);
}

static void edges(void) {
  int out[4] = {1, 2, 3, 4}, in[4] = {0};
  MPI_Request send, receive;
  MPI_Status status;
  FAILS(MPI_ERR_ARG, "at least 1",
        MPI_Psend_init(out, 0, 1, MPI_INT, 0, 0, WORLD, MPI_INFO_NULL, &send));
  FAILS(MPI_ERR_RANK, "MPI_ANY_SOURCE",
        MPI_Precv_init(in, 1, 1, MPI_INT, MPI_ANY_SOURCE, 0, WORLD, MPI_INFO_NULL, &receive));
  MPI_Precv_init(in, 1, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD, MPI_INFO_NULL, &receive);
  MPI_Start(&receive);
  MPI_Wait(&receive, &status);
  CHECK(status.MPI_SOURCE == MPI_PROC_NULL);
  MPI_Request_free(&receive);
  MPI_Psend_init(out, 4, 1, MPI_INT, next, 1, WORLD, MPI_INFO_NULL, &send);
  MPI_Precv_init(in, 1, 2, MPI_INT, previous, 1, WORLD, MPI_INFO_NULL, &receive);
  MPI_Start(&send);
  MPI_Start(&receive);
  for (int part = 0; part < 4; part++) MPI_Pready(part, send);
  FAILS(MPI_ERR_TRUNCATE, "has 16 bytes", MPI_Wait(&receive, &status));
  CHECK(in[1] == 2 && in[2] == 0);
  MPI_Wait(&send, MPI_STATUS_IGNORE);
  MPI_Request_free(&send);
  MPI_Request_free(&receive);
}

static void mistake(const char *which) {
  int data[8] = {0}, tag = rank == 1 && !strcmp(which, "tag") ? 8 : 7;
  MPI_Datatype type = rank == 1 && !strcmp(which, "type") ? MPI_FLOAT : MPI_INT;
  MPI_Request request;
  if (rank == 0) MPI_Psend_init(data, 8, 1, type, 1, tag, WORLD, MPI_INFO_NULL, &request);
  else MPI_Precv_init(data, 2, 4, type, 0, tag, WORLD, MPI_INFO_NULL, &request);
  MPI_Start(&request);
  for (int part = 0; rank == 0 && part < 8; part++)
    if (part != 5 || strcmp(which, "unready")) MPI_Pready(part, request);
  if (rank == 0 && !strcmp(which, "changed")) data[2]++;
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  MPI_Request_free(&request);
}

int main(int argc, char **argv) {
  int ranks;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(WORLD, &rank);
  MPI_Comm_size(WORLD, &ranks);
  next = (rank + 1) % ranks, previous = (rank + ranks - 1) % ranks;
  if (argc > 1) return mistake(argv[1]), finish();
  ring(1, 1, 1, 1);
  ring(0, 3, 2, 1);
  ring(35, 7, 5, 2);
  ring(120000, 4, 6, 1);
  ring(120000, 5, 3, 3);
  MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
  early_arrival();
  edges();
  return finish();
}
