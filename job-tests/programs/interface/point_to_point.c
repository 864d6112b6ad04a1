/* Every kind of send, receive and request, round a ring of any number of ranks. */
#include "check.h"

enum { LARGE = 40000 };
static int rank, ranks, next, previous, out[LARGE], in[LARGE];

static void fill(int count) {
  for (int i = 0; i < count; i++) out[i] = rank * LARGE + i, in[i] = -1;
}

static void check_received(const MPI_Status *status, int tag, int count) {
  CHECK(status->MPI_SOURCE == previous && status->MPI_TAG == tag);
  CHECK(count_of(status, MPI_INT) == count);
  for (int i = 0; i < count; i++) CHECK(in[i] == previous * LARGE + i);
}

typedef int blocking(const void *, int, MPI_Datatype, int, int, MPI_Comm);
typedef int with_request(const void *, int, MPI_Datatype, int, int, MPI_Comm, MPI_Request *);

static void every_mode(int count) {
  blocking *sends[] = {MPI_Send, MPI_Ssend, MPI_Rsend, MPI_Bsend};
  with_request *starts[] = {MPI_Isend, MPI_Issend, MPI_Irsend, MPI_Ibsend};
  with_request *inits[] = {MPI_Send_init, MPI_Ssend_init, MPI_Rsend_init, MPI_Bsend_init};
  static char space[4 * (sizeof out + MPI_BSEND_OVERHEAD)];
  void *detached;
  int size;
  for (int mode = 0; mode < 4; mode++) {
    MPI_Request requests[3];
    MPI_Status statuses[2];
    MPI_Buffer_attach(space, sizeof space);
    MPI_Recv_init(in, LARGE, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &requests[0]);
    inits[mode](out, count, MPI_INT, next, mode, WORLD, &requests[2]);
    for (int form = 0; form < 4; form++) {
      fill(count);
      MPI_Start(&requests[0]);
      MPI_Barrier(WORLD);
      requests[1] = form < 2 ? MPI_REQUEST_NULL : requests[2];
      if (form == 0) sends[mode](out, count, MPI_INT, next, mode, WORLD);
      if (form == 1) starts[mode](out, count, MPI_INT, next, mode, WORLD, &requests[1]);
      if (form >= 2) MPI_Startall(1, &requests[1]);
      MPI_Waitall(2, requests, statuses);
      check_received(&statuses[0], mode, count);
      CHECK((requests[1] == MPI_REQUEST_NULL) == (form < 2));
    }
    MPI_Wait(&requests[0], statuses);
    CHECK(statuses[0].MPI_SOURCE == MPI_ANY_SOURCE && count_of(statuses, MPI_INT) == 0);
    MPI_Request_free(&requests[0]);
    MPI_Request_free(&requests[2]);
    MPI_Buffer_detach(&detached, &size);
    CHECK(detached == space && size == sizeof space);
  }
}

static void exchanges(int count) {
  MPI_Request request;
  MPI_Status status;
  int index;
  fill(count);
  MPI_Isendrecv(out, count, MPI_INT, next, 5, in, LARGE, MPI_INT, previous, 5, WORLD, &request);
  MPI_Waitany(1, &request, &index, &status);
  check_received(&status, 5, count);
  memcpy(in, out, sizeof in);
  MPI_Sendrecv_replace(in, count, MPI_INT, next, 6, previous, 6, WORLD, &status);
  check_received(&status, 6, count);
  memcpy(in, out, sizeof in);
  MPI_Isendrecv_replace(in, count, MPI_INT, next, 7, previous, 7, WORLD, &request);
  MPI_Wait(&request, &status);
  check_received(&status, 7, count);
}

static void a_matched_probe_hides_its_message(int count) {
  MPI_Request request;
  MPI_Message message;
  MPI_Status status;
  int found;
  fill(count);
  MPI_Isend(out, count, MPI_INT, next, 8, WORLD, &request);
  MPI_Probe(MPI_ANY_SOURCE, 8, WORLD, &status);
  CHECK(count_of(&status, MPI_INT) == count);
  do MPI_Improbe(previous, 8, WORLD, &found, &message, &status);
  while (!found);
  MPI_Iprobe(previous, 8, WORLD, &found, &status);
  CHECK(!found);
  MPI_Mrecv(in, count, MPI_INT, &message, &status);
  check_received(&status, 8, count);
  CHECK(message == MPI_MESSAGE_NULL);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  MPI_Barrier(WORLD);
}

static void nobody_answers_at_once(void) {
  MPI_Request request;
  MPI_Message message;
  MPI_Status status;
  MPI_Ssend(NULL, 0, MPI_DATATYPE_NULL, MPI_PROC_NULL, 0, WORLD);
  MPI_Mprobe(MPI_PROC_NULL, 0, WORLD, &message, &status);
  CHECK(message == MPI_MESSAGE_NO_PROC);
  MPI_Imrecv(in, 1, MPI_INT, &message, &request);
  MPI_Wait(&request, &status);
  CHECK(status.MPI_SOURCE == MPI_PROC_NULL && status.MPI_TAG == MPI_ANY_TAG);
  CHECK(count_of(&status, MPI_INT) == 0);
}

static void unmatched_operations_are_cancelled(void) {
  MPI_Request requests[2];
  MPI_Status statuses[2];
  int flag;
  MPI_Irecv(in, 1, MPI_INT, previous, 9, WORLD, &requests[0]);
  MPI_Issend(out, LARGE, MPI_INT, next, 10, WORLD, &requests[1]);
  MPI_Testall(2, requests, &flag, statuses);
  CHECK(!flag);
  for (int i = 0; i < 2; i++) MPI_Cancel(&requests[i]);
  MPI_Waitall(2, requests, statuses);
  for (int i = 0; i < 2; i++) MPI_Test_cancelled(&statuses[i], &flag), CHECK(flag);
  MPI_Barrier(WORLD);
}

/* The odd one out, at each place among the others, is null, persistent, or a receive that fails. */
static void requests_of_all_kinds_end_without_statuses(void) {
  enum { PAIRS = 3, ALL = 2 * PAIRS + 1 };
  MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
  for (int kind = 0; kind < 3; kind++)
    for (int odd = 0; odd < ALL; odd++) {
      MPI_Request requests[ALL];
      int got[ALL] = {0}, two[2] = {7, 8}, class;
      for (int at = 0, number = 0; at < ALL; at++)
        if (at == odd) continue;
        else if (number++ % 2 == odd % 2) MPI_Isend(&two[0], 1, MPI_INT, next, 1, WORLD, &requests[at]);
        else MPI_Irecv(&got[at], 1, MPI_INT, previous, 1, WORLD, &requests[at]);
      requests[odd] = MPI_REQUEST_NULL;
      if (kind == 1) MPI_Recv_init(&got[odd], 1, MPI_INT, previous, 2, WORLD, &requests[odd]), MPI_Start(&requests[odd]);
      if (kind == 2) MPI_Irecv(&got[odd], 1, MPI_INT, previous, 2, WORLD, &requests[odd]);
      if (kind > 0) MPI_Send(two, kind, MPI_INT, next, 2, WORLD);
      MPI_Error_class(MPI_Waitall(ALL, requests, MPI_STATUSES_IGNORE), &class);
      CHECK((class == MPI_SUCCESS) == (kind < 2));
      int received = 0;
      for (int at = 0; at < ALL; at++) {
        CHECK((requests[at] == MPI_REQUEST_NULL) == (at != odd || kind != 1));
        received += at != odd && got[at] == 7;
      }
      CHECK(received == PAIRS);
      if (kind == 1) MPI_Request_free(&requests[odd]);
    }
  MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
}

static void each_request_completes_once(void) {
  enum { MANY = 200 };
  MPI_Request requests[MANY];
  MPI_Status statuses[MANY];
  int indices[MANY], seen = 0, count, flag;
  for (int i = 0; i < MANY; i++) MPI_Irecv(&in[i], 1, MPI_INT, previous, i, WORLD, &requests[i]);
  for (int i = MANY; i--;) MPI_Send(&i, 1, MPI_INT, next, i, WORLD);
  for (int turn = 0; seen < MANY; turn++, seen += count) {
    count = 1;
    if (turn < 20) MPI_Waitany(MANY, requests, indices, statuses);
    else if (turn < 40) MPI_Testany(MANY, requests, indices, &count, statuses);
    else if (turn % 2) MPI_Waitsome(MANY, requests, &count, indices, statuses);
    else MPI_Testsome(MANY, requests, &count, indices, statuses);
    for (int i = 0; i < count; i++) {
      CHECK(statuses[i].MPI_TAG == indices[i] && in[indices[i]] == indices[i]);
      in[indices[i]] = -1;
    }
  }
  MPI_Waitsome(MANY, requests, &count, indices, statuses);
  MPI_Testany(MANY, requests, indices, &flag, statuses);
  CHECK(seen == MANY && count == MPI_UNDEFINED && flag && indices[0] == MPI_UNDEFINED);
}

static int on_query(void *log, MPI_Status *status) {
  strcat(log, "q");
  return MPI_Status_set_elements(status, MPI_INT, 3);
}
static int on_free(void *log) { return strcat(log, "f"), MPI_SUCCESS; }
static int on_cancel(void *log, int done) { return strcat(log, done ? "C" : "c"), MPI_SUCCESS; }

static void generalised_requests_call_back_in_order(void) {
  char log[16] = "";
  MPI_Request request, copy;
  MPI_Status status;
  int flag;
  MPI_Grequest_start(on_query, on_free, on_cancel, log, &request);
  MPI_Test(&request, &flag, &status);
  CHECK(!flag);
  MPI_Cancel(&request);
  MPI_Grequest_complete(request);
  MPI_Request_get_status(request, &flag, &status);
  MPI_Wait(&request, &status);
  CHECK(flag && count_of(&status, MPI_INT) == 3 && !strcmp(log, "cqqf"));
  MPI_Grequest_start(on_query, on_free, on_cancel, log, &request);
  copy = request;
  MPI_Request_free(&request);
  CHECK(!strcmp(log, "cqqf"));
  MPI_Grequest_complete(copy);
  CHECK(!strcmp(log, "cqqff"));
}

/* The token goes round, so every rank may use blocking calls. */
static void pass_on(const void *from, void *to, int count, MPI_Datatype type, MPI_Status *status) {
  if (rank == 0) MPI_Send(from, count, type, next, 9, WORLD);
  MPI_Recv(to, count, type, previous, 9, WORLD, status);
  if (rank != 0) MPI_Send(from, count, type, next, 9, WORLD);
}

static void derived_types_move_their_own_bytes_with_gaps_or_without(void) {
  MPI_Datatype shifted, spaced;
  MPI_Status status;
  int length = 2, start = 3;
  MPI_Type_indexed(1, &length, &start, MPI_INT, &shifted);
  MPI_Type_create_resized(shifted, 0, 5 * sizeof(int), &spaced);
  MPI_Type_commit(&shifted), MPI_Type_commit(&spaced);
  for (int count = 0; count <= 3; count++)
    for (int step = 2; step <= 5; step += 3) {
      fill(20);
      pass_on(out, in, count, step == 2 ? shifted : spaced, &status);
      CHECK(count_of(&status, shifted) == count && status.MPI_SOURCE == previous);
      for (int i = 0; i < 20; i++) {
        int is_data = i >= start && (i - start) % step < length && (i - start) / step < count;
        CHECK(in[i] == (is_data ? previous * LARGE + i : -1));
      }
    }
  MPI_Type_free(&shifted), MPI_Type_free(&spaced);
}

/* Whether it has been rewritten decides which way it goes. */
static void a_long_buffer_arrives_as_it_now_is(void) {
  MPI_Status status;
  for (int round = 0; round < 6; round++) {
    fill(LARGE);
    for (int i = 0; i < LARGE; i++) out[i] += round / 2;
    pass_on(out, in, LARGE, MPI_INT, &status);
    for (int i = 0; i < LARGE; i++) in[i] -= round / 2;
    check_received(&status, 9, LARGE);
  }
}

int main(int argc, char **argv) {
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(WORLD, &rank);
  MPI_Comm_size(WORLD, &ranks);
  next = (rank + 1) % ranks, previous = (rank + ranks - 1) % ranks;
  for (int count = 0; count <= LARGE; count = count ? count * 200 : 1) {
    every_mode(count);
    exchanges(count);
    a_matched_probe_hides_its_message(count);
  }
  if (ranks > 1) {
    derived_types_move_their_own_bytes_with_gaps_or_without();
    a_long_buffer_arrives_as_it_now_is();
  }
  nobody_answers_at_once();
  unmatched_operations_are_cancelled();
  requests_of_all_kinds_end_without_statuses();
  each_request_completes_once();
  generalised_requests_call_back_in_order();
  return finish();
}
