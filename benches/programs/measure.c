/* Single operations: the rows of the sets headline, sizes and breadth. */
#include "timing.h"

enum { WINDOW = 64, POSTED = 4096 };

static MPI_Datatype strided;
static MPI_Win window;

static void ping_pong(int count, MPI_Datatype type) {
  if (rank == 0) MPI_Send(out, count, type, 1, 0, WORLD);
  MPI_Recv(in, count, type, 1 - rank, 0, WORLD, MPI_STATUS_IGNORE);
  if (rank == 1) MPI_Send(out, count, type, 0, 0, WORLD);
}

static void latency(void) { ping_pong(bytes, MPI_BYTE); }
static void strided_latency(void) { ping_pong(1, strided); }

static void fresh_latency(void) {
  if (rank == 1) MPI_Recv(in, bytes, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE);
  use_buffers(bytes);
  MPI_Send(out, bytes, MPI_BYTE, 1 - rank, 0, WORLD);
  if (rank == 0) MPI_Recv(in, bytes, MPI_BYTE, 1, 0, WORLD, MPI_STATUS_IGNORE);
}

/* Every message of the window has its own place to land, as MPI requires. */
static void stream(void) {
  MPI_Request requests[WINDOW];
  for (int at = 0; at < WINDOW; at++)
    if (rank == 0) MPI_Isend(out + (size_t)at * bytes, bytes, MPI_BYTE, 1, 0, WORLD, &requests[at]);
    else MPI_Irecv(in + (size_t)at * bytes, bytes, MPI_BYTE, 0, 0, WORLD, &requests[at]);
  MPI_Waitall(WINDOW, requests, MPI_STATUSES_IGNORE);
  if (rank == 0) MPI_Recv(NULL, 0, MPI_BYTE, 1, 1, WORLD, MPI_STATUS_IGNORE);
  else MPI_Send(NULL, 0, MPI_BYTE, 0, 1, WORLD);
}

/* Messages come in the reverse of the order in which their receives were posted. */
static void match(void) {
  static MPI_Request requests[POSTED];
  double began = MPI_Wtime();
  for (int tag = 0; rank == 1 && tag < POSTED; tag++)
    MPI_Irecv(in + (size_t)tag * bytes, bytes, MPI_BYTE, 0, tag, WORLD, &requests[tag]);
  MPI_Barrier(WORLD);
  excluded += MPI_Wtime() - began;
  for (int tag = POSTED - 1; rank == 0 && tag >= 0; tag--) MPI_Send(out, bytes, MPI_BYTE, 1, tag, WORLD);
  if (rank == 1) MPI_Waitall(POSTED, requests, MPI_STATUSES_IGNORE);
  MPI_Barrier(WORLD);
}

static void barrier(void) { MPI_Barrier(WORLD); }
static void allreduce(void) { MPI_Allreduce(out, in, bytes / 8, MPI_DOUBLE, MPI_SUM, WORLD); }
static void alltoall(void) { MPI_Alltoall(out, bytes, MPI_BYTE, in, bytes, MPI_BYTE, WORLD); }

/* The root goes round, so that broadcasts cannot pile up behind one another. */
static void bcast(void) {
  static int root;
  root = (root + 1) % ranks;
  MPI_Bcast(root == rank ? out : in, bytes, MPI_BYTE, root, WORLD);
}

static void put(void) {
  if (rank == 0) MPI_Put(out, bytes, MPI_BYTE, 1, 0, bytes, MPI_BYTE, window), MPI_Win_flush(1, window);
}

static void get(void) {
  if (rank == 0) MPI_Get(in, bytes, MPI_BYTE, 1, 0, bytes, MPI_BYTE, window), MPI_Win_flush(1, window);
}

static void with_stride(int begins) {
  if (begins) MPI_Type_vector(bytes / 8, 1, 2, MPI_DOUBLE, &strided), MPI_Type_commit(&strided);
  else MPI_Type_free(&strided);
}

static void with_window(int begins) {
  if (begins) {
    char *exposed;
    MPI_Win_allocate(bytes, 1, MPI_INFO_NULL, WORLD, &exposed, &window);
    memset(exposed, 1, bytes);
    MPI_Win_lock_all(0, window);
  } else
    MPI_Win_unlock_all(window), MPI_Win_free(&window);
}

static const struct kind KINDS[] = {
    {"latency", latency, 2, 1},         {"fresh", fresh_latency, 2, 1},   {"strided", strided_latency, 2, 2, with_stride},
    {"stream", stream, WINDOW, WINDOW}, {"match", match, POSTED, POSTED}, {"barrier", barrier, 1, 1},
    {"allreduce", allreduce, 1, 1},     {"alltoall", alltoall, 1, 0},     {"bcast", bcast, 1, 1},
    {"put", put, 1, 1, with_window},    {"get", get, 1, 1, with_window},
};

int main(int argc, char **argv) { return time_rows(argc, argv, KINDS, sizeof KINDS / sizeof *KINDS); }
