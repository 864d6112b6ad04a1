/* Wrong arguments get the right class and a message that names the cause. Needs two ranks.
 * With an argument it makes one such call under the default, fatal, handler. */
#include "check.h"
#include <signal.h>
#include <sys/mman.h>

static int rank, data[4];

static void wrong_envelopes_and_buffers(void) {
  MPI_Request request;
  MPI_Status status;
  MPI_Datatype loose;
  FAILS(MPI_ERR_RANK, "MPI_Send: the destination is rank 2, but MPI_COMM_WORLD has ranks 0 to 1",
        MPI_Send(data, 1, MPI_INT, 2, 0, WORLD));
  FAILS(MPI_ERR_RANK, "rank -2", MPI_Isend(data, 1, MPI_INT, MPI_ANY_SOURCE, 0, WORLD, &request));
  FAILS(MPI_ERR_RANK, "source is rank -7", MPI_Recv(data, 1, MPI_INT, -7, 0, WORLD, &status));
  FAILS(MPI_ERR_RANK, "source is rank 2", MPI_Probe(2, 0, WORLD, &status));
  FAILS(MPI_ERR_TAG, "tag is -1", MPI_Ssend(data, 1, MPI_INT, 0, MPI_ANY_TAG, WORLD));
  FAILS(MPI_ERR_TAG, "tag is -5", MPI_Irecv(data, 1, MPI_INT, 0, -5, WORLD, &request));
  FAILS(MPI_ERR_COUNT, "count is -1", MPI_Send(data, -1, MPI_INT, 0, 0, WORLD));
  FAILS(MPI_ERR_COUNT, "do not fit", MPI_Send_c(data, 1L << 62, MPI_INT, 0, 0, WORLD));
  FAILS(MPI_ERR_BUFFER, "null", MPI_Send(NULL, 1, MPI_INT, 0, 0, WORLD));
  FAILS(MPI_ERR_BUFFER, "null", MPI_Recv(NULL, 1, MPI_INT, 0, 0, WORLD, &status));
  int ones[] = {1, 1}, places[] = {2, 3};
  FAILS(MPI_ERR_BUFFER, "null", MPI_Allgatherv(ones, 1, MPI_INT, NULL, ones, places, MPI_INT, WORLD));
  FAILS(MPI_ERR_BUFFER, "MPI_IN_PLACE", MPI_Send(MPI_IN_PLACE, 1, MPI_INT, 0, 0, WORLD));
  FAILS(MPI_ERR_BUFFER, "MPI_Buffer_attach", MPI_Bsend(data, 1, MPI_INT, 0, 0, WORLD));
  FAILS(MPI_ERR_ARG, "request is a null", MPI_Isend(data, 1, MPI_INT, 0, 0, WORLD, NULL));
  FAILS(MPI_ERR_ARG, "status is a null", MPI_Recv(data, 1, MPI_INT, 0, 0, WORLD, NULL));
  MPI_Type_contiguous(2, MPI_INT, &loose);
  FAILS(MPI_ERR_TYPE, "MPI_Type_commit", MPI_Send(data, 1, loose, 0, 0, WORLD));
  MPI_Type_free(&loose);
}

static void wrong_handles(void) {
  MPI_Comm comm, freed;
  MPI_Request request, copy;
  MPI_Message message = MPI_MESSAGE_NULL;
  FAILS(MPI_ERR_COMM, "MPI_COMM_NULL", MPI_Send(data, 1, MPI_INT, 0, 0, MPI_COMM_NULL));
  FAILS(MPI_ERR_COMM, "not the handle", MPI_Send(data, 1, MPI_INT, 0, 0, MPI_INT));
  FAILS(MPI_ERR_TYPE, "MPI_DATATYPE_NULL", MPI_Send(data, 1, MPI_DATATYPE_NULL, 0, 0, WORLD));
  FAILS(MPI_ERR_TYPE, "not the handle", MPI_Send(data, 1, 0, 0, 0, WORLD));
  MPI_Comm_dup(WORLD, &comm);
  freed = comm;
  MPI_Comm_free(&comm);
  FAILS(MPI_ERR_COMM, "freed", MPI_Send(data, 1, MPI_INT, 0, 0, freed));

  MPI_Irecv(data, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD, &request);
  copy = request;
  FAILS(MPI_ERR_REQUEST, "not persistent", MPI_Start(&request));
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  FAILS(MPI_ERR_REQUEST, "already", MPI_Wait(&copy, MPI_STATUS_IGNORE));
  FAILS(MPI_ERR_REQUEST, "MPI_REQUEST_NULL", MPI_Cancel(&request));
  FAILS(MPI_ERR_REQUEST, "MPI_REQUEST_NULL", MPI_Request_free(&request));
  FAILS(MPI_ERR_COUNT, "-1", MPI_Waitall(-1, &request, MPI_STATUSES_IGNORE));
  FAILS(MPI_ERR_ARG, "array_of_requests", MPI_Waitall(1, NULL, MPI_STATUSES_IGNORE));
  FAILS(MPI_ERR_ARG, "array_of_statuses", MPI_Waitall(1, &request, NULL));
  request = 12345;
  FAILS(MPI_ERR_REQUEST, "not the handle", MPI_Waitall(1, &request, MPI_STATUSES_IGNORE));
  FAILS(MPI_ERR_REQUEST, "MPI_MESSAGE_NULL",
        MPI_Mrecv(data, 1, MPI_INT, &message, MPI_STATUS_IGNORE));
  FAILS(MPI_ERR_BASE, "MPI_Alloc_mem", MPI_Free_mem(data));
}

/* A call that refuses its array has ended none of the requests. */
static void wrong_arrays_of_requests(void) {
  MPI_Request requests[2];
  int count, indices[2];
  MPI_Irecv(data, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD, requests);
  requests[1] = 12345;
  FAILS(MPI_ERR_REQUEST, "not the handle", MPI_Waitall(2, requests, MPI_STATUSES_IGNORE));
  requests[1] = requests[0];
  FAILS(MPI_ERR_REQUEST, "an earlier one", MPI_Waitall(2, requests, MPI_STATUSES_IGNORE));
  FAILS(MPI_ERR_REQUEST, "an earlier one", MPI_Testall(2, requests, &count, MPI_STATUSES_IGNORE));
  FAILS(MPI_ERR_REQUEST, "an earlier one",
        MPI_Waitsome(2, requests, &count, indices, MPI_STATUSES_IGNORE));
  CHECK(requests[0] != MPI_REQUEST_NULL && MPI_Wait(requests, MPI_STATUS_IGNORE) == MPI_SUCCESS);
}

/* The receive stores what fits and nothing more, and the sender is not left waiting. */
static void truncated_receives(void) {
  for (int size = 2; size < 3000000; size *= 10) {
    char *bytes = malloc(size);
    MPI_Request requests[2];
    MPI_Status statuses[2];
    memset(bytes, rank, size);
    if (rank == 1) {
      for (int i = 0; i < 3; i++) MPI_Send(bytes, size, MPI_BYTE, 0, 3, WORLD);
    } else {
      FAILS(MPI_ERR_TRUNCATE, "from rank 1 with tag 3",
            MPI_Recv(bytes, size / 2, MPI_BYTE, 1, 3, WORLD, statuses));
      CHECK(bytes[size / 2 - 1] == 1 && bytes[size / 2] == 0 && statuses[0].MPI_SOURCE == 1);
      MPI_Irecv(bytes, size, MPI_BYTE, 1, 3, WORLD, &requests[0]);
      MPI_Irecv(NULL, 0, MPI_BYTE, 1, 3, WORLD, &requests[1]);
      CHECK(MPI_Waitall(2, requests, statuses) == MPI_ERR_IN_STATUS);
      CHECK(statuses[0].MPI_ERROR == MPI_SUCCESS && requests[1] == MPI_REQUEST_NULL);
      FAILS(MPI_ERR_TRUNCATE, "holds 0", statuses[1].MPI_ERROR);
    }
    free(bytes);
  }
}

static void finalize_on(int signal) { MPI_Finalize(); }

int main(int argc, char **argv) {
  const char *fatal = argc > 1 ? argv[1] : "";
  if (!strcmp(fatal, "early")) MPI_Barrier(WORLD);
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(WORLD, &rank);
  if (!strcmp(fatal, "twice")) MPI_Init(&argc, &argv);
  if (!strcmp(fatal, "rank")) {
    if (rank == 1) MPI_Send(data, 1, MPI_INT, 5, 0, WORLD);
    MPI_Barrier(WORLD);
  }
  if (!strcmp(fatal, "truncate")) {
    if (rank == 1) MPI_Send(data, 4, MPI_INT, 0, 0, WORLD);
    else MPI_Recv(data, 1, MPI_INT, 1, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Barrier(WORLD);
  }
  if (!strcmp(fatal, "signal")) {
    void *unreadable = mmap(0, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    signal(SIGSEGV, finalize_on);
    MPI_Sendrecv(unreadable, 1, MPI_INT, rank, 0, data, 1, MPI_INT, rank, 0, WORLD,
                 MPI_STATUS_IGNORE);
  }
  MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
  wrong_envelopes_and_buffers();
  wrong_handles();
  wrong_arrays_of_requests();
  truncated_receives();
  finish();
  if (!strcmp(fatal, "late")) MPI_Barrier(WORLD);
  return 0;
}
