/* Right calls with nothing to spare: exact buffers for buffered sends, and empty attachments. */
#include "check.h"

enum { MESSAGES = 3, LARGEST = 200000 };

static int rank, ranks;
static char data[LARGEST];

static void buffered_send(int form, int size, int to) {
  MPI_Request request = MPI_REQUEST_NULL;
  if (form == 0) MPI_Bsend(data, size, MPI_BYTE, to, 0, WORLD);
  if (form == 1) MPI_Ibsend(data, size, MPI_BYTE, to, 0, WORLD, &request);
  if (form == 2) MPI_Bsend_init(data, size, MPI_BYTE, to, 0, WORLD, &request), MPI_Start(&request);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  if (form == 2) MPI_Request_free(&request);
}

/* The barrier tells the sender, by way of other ranks, that its messages have been received. */
static void exact_buffer(int size, int messages) {
  int room;
  MPI_Pack_size(size, MPI_BYTE, WORLD, &room);
  room = messages * (room + MPI_BSEND_OVERHEAD);
  void *buffer = malloc(room);
  MPI_Buffer_attach(buffer, room);
  for (int round = 0; round < 6; round++) {
    for (int i = 0; i < messages; i++) {
      if (rank == 0) buffered_send(round % 3, size, ranks - 1 - i % 2);
      if (rank == ranks - 1 - i % 2) MPI_Recv(data, size, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE);
    }
    MPI_Barrier(WORLD);
  }
  MPI_Buffer_detach(&buffer, &room);
  free(buffer);
}

static void full_buffer(void) {
  static char buffer[LARGEST + MPI_BSEND_OVERHEAD];
  void *address;
  int size;
  MPI_Comm comm;
  MPI_Comm_dup(WORLD, &comm);
  MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
  MPI_Buffer_attach(buffer, sizeof buffer);
  if (rank == 0) {
    CHECK(MPI_Bsend(data, LARGEST, MPI_BYTE, 1, 0, comm) == MPI_SUCCESS);
    FAILS(MPI_ERR_BUFFER, "are free", MPI_Bsend(data, LARGEST, MPI_BYTE, 1, 0, comm));
  }
  MPI_Barrier(WORLD);
  if (rank == 1) MPI_Recv(data, LARGEST, MPI_BYTE, 0, 0, comm, MPI_STATUS_IGNORE);
  MPI_Buffer_detach(&address, &size);
  MPI_Comm_free(&comm);
}

/* The copy that MPI_Isendrecv_replace sends is no part of the attached buffer. */
static void detach_waits_only_for_buffered_sends(void) {
  static char buffer[MPI_BSEND_OVERHEAD];
  void *address;
  int size;
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Buffer_attach(buffer, sizeof buffer);
  if (rank == 0)
    MPI_Isendrecv_replace(data, LARGEST, MPI_BYTE, 1, 0, MPI_PROC_NULL, 0, WORLD, &request);
  MPI_Buffer_detach(&address, &size);
  MPI_Barrier(WORLD);
  if (rank == 1) MPI_Recv(data, LARGEST, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
}

/* Any object may be copied as characters, in pieces of any length. */
static void pieces(void) {
  double values[4] = {0};
  for (int at = 0; at < 30; at += 5) MPI_Bcast((char *)values + at, 5, MPI_CHAR, 0, WORLD);
}

/* At the first call, `after` still has the place and length of the last time. */
static void rows(int n) {
  double a[n]; memset(a, 0, sizeof a); MPI_Bcast(a, n, MPI_DOUBLE, 0, WORLD); int after[n];
  memset(after, 0, sizeof after);
  MPI_Bcast(after, n, MPI_INT, 0, WORLD);
}

static void empty_attachments(void) {
  static int pool[4];
  MPI_Aint address;
  MPI_Win window;
  MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &window);
  MPI_Win_set_errhandler(window, MPI_ERRORS_RETURN);
  MPI_Get_address(pool + 3, &address);
  for (int at = 0; at <= 4; at++) {
    CHECK(!MPI_Win_attach(window, pool + at, 0));
    CHECK(!MPI_Win_attach(window, pool, sizeof pool));
    CHECK(!MPI_Win_attach(window, pool + at, 0));
    FAILS(MPI_ERR_RMA_ATTACH, "overlaps", MPI_Win_attach(window, pool + 1, 1));
    CHECK(!MPI_Win_detach(window, pool + at));
    MPI_Win_lock(MPI_LOCK_SHARED, rank, 0, window);
    CHECK(!MPI_Put(&at, 1, MPI_INT, rank, address, 1, MPI_INT, window));
    MPI_Win_unlock(rank, window);
    CHECK(pool[3] == at);
    CHECK(!MPI_Win_detach(window, pool));
    CHECK(!MPI_Win_attach(window, pool, sizeof pool));
    CHECK(!MPI_Win_detach(window, pool));
    CHECK(!MPI_Win_detach(window, pool + at));
    FAILS(MPI_ERR_ARG, "no attached memory", MPI_Win_detach(window, pool + at));
  }
  MPI_Win_free(&window);
}

int main(int argc, char **argv) {
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(WORLD, &rank);
  MPI_Comm_size(WORLD, &ranks);
  for (int size = 0; size <= LARGEST; size = 100 * size + 8) {
    exact_buffer(size, 1);
    exact_buffer(size, MESSAGES);
  }
  full_buffer();
  detach_waits_only_for_buffered_sends();
  empty_attachments();
  pieces();
  for (int n = 2; n < 12; n++) rows(n);
  return finish();
}
