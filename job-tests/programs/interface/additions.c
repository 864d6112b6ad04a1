/* The smaller additions of MPI 4.0 to 5.0. The initial error handler must be MPI_ERRORS_RETURN. */
#include "check.h"

enum { LONG = 100000 };
static int rank, ranks, next, previous;

static int has(MPI_Info info, const char *key, const char *expected) {
  char value[MPI_MAX_INFO_VAL];
  int found, room = sizeof value;
  MPI_Info_get_string(info, key, &room, value, &found);
  return expected ? found && !strcmp(value, expected) : !found;
}

static void buffers(void) {
  static int out[LONG], in[LONG];
  static char small[MPI_BSEND_OVERHEAD + sizeof(int)];
  MPI_Request flushes[2];
  MPI_Comm comm;
  void *address;
  int size, flag;
  MPI_Comm_dup(WORLD, &comm);
  MPI_Buffer_attach(MPI_BUFFER_AUTOMATIC, 0);
  MPI_Comm_attach_buffer(comm, small, sizeof small);
  FAILS(MPI_ERR_BUFFER, "attached already", MPI_Comm_attach_buffer(comm, small, sizeof small));
  FAILS(MPI_ERR_BUFFER, "are free", MPI_Bsend(out, 2, MPI_INT, next, 0, comm));
  for (int round = 0; round < 3; round++) {
    out[LONG - 1] = round;
    CHECK(MPI_Bsend(out, LONG, MPI_INT, next, 0, WORLD) == MPI_SUCCESS);
  }
  /* The communicator's buffer holds none of those. */
  MPI_Comm_flush_buffer(comm);
  MPI_Buffer_iflush(&flushes[0]);
  MPI_Buffer_iflush(&flushes[1]);
  MPI_Test(&flushes[0], &flag, MPI_STATUS_IGNORE);
  CHECK(!flag);
  MPI_Barrier(WORLD);
  for (int round = 0; round < 3; round++) {
    MPI_Recv(in, LONG, MPI_INT, previous, 0, WORLD, MPI_STATUS_IGNORE);
    CHECK(in[LONG - 1] == round);
  }
  CHECK(MPI_Waitall(2, flushes, MPI_STATUSES_IGNORE) == MPI_SUCCESS);
  MPI_Buffer_flush();
  MPI_Buffer_detach(&address, &size);
  CHECK(address == MPI_BUFFER_AUTOMATIC);
  CHECK(MPI_Bsend(&rank, 1, MPI_INT, next, 0, comm) == MPI_SUCCESS);
  MPI_Recv(in, 1, MPI_INT, previous, 0, comm, MPI_STATUS_IGNORE);
  MPI_Comm_detach_buffer(comm, &address, &size);
  CHECK(in[0] == previous && address == small && size == sizeof small);
  MPI_Comm_free(&comm);
}

static void looking_at_requests(void) {
  MPI_Request requests[3] = {MPI_REQUEST_NULL, MPI_REQUEST_NULL, MPI_REQUEST_NULL};
  MPI_Status statuses[3];
  int in[2], index, indices[3], count, flag, field;
  MPI_Request_get_status_any(3, requests, &index, &flag, statuses);
  MPI_Request_get_status_some(3, requests, &count, indices, statuses);
  CHECK(flag && index == MPI_UNDEFINED && count == MPI_UNDEFINED);
  MPI_Irecv(&in[0], 1, MPI_INT, 0, 1, MPI_COMM_SELF, &requests[1]);
  MPI_Irecv(&in[1], 1, MPI_INT, 0, 2, MPI_COMM_SELF, &requests[2]);
  MPI_Ssend(&rank, 1, MPI_INT, 0, 2, MPI_COMM_SELF);
  do MPI_Request_get_status_any(3, requests, &index, &flag, statuses);
  while (!flag);
  do MPI_Request_get_status_some(3, requests, &count, indices, statuses);
  while (!count);
  MPI_Request_get_status_all(3, requests, &flag, MPI_STATUSES_IGNORE);
  CHECK(!flag && index == 2 && count == 1 && indices[0] == 2 && statuses[0].MPI_TAG == 2);
  MPI_Ssend(in, 0, MPI_INT, 0, 1, MPI_COMM_SELF);
  do MPI_Request_get_status_all(3, requests, &flag, statuses);
  while (!flag);
  MPI_Status_get_tag(&statuses[1], &field);
  CHECK(field == 1 && requests[1] != MPI_REQUEST_NULL);
  MPI_Waitall(3, requests, MPI_STATUSES_IGNORE);
  MPI_Status_set_source(statuses, 4);
  MPI_Status_set_tag(statuses, 5);
  MPI_Status_set_error(statuses, 6);
  MPI_Status_get_source(statuses, &index), MPI_Status_get_error(statuses, &field);
  CHECK(index == 4 && statuses[0].MPI_TAG == 5 && field == 6);
}

static void error_codes(void) {
  int class, code, found, *last;
  MPI_Add_error_class(&class);
  MPI_Add_error_code(class, &code);
  MPI_Add_error_string(code, "mine");
  FAILS(MPI_ERR_ARG, "still has 1 error code", MPI_Remove_error_class(class));
  FAILS(MPI_ERR_ARG, "MPI_Remove_error_string first", MPI_Remove_error_code(code));
  FAILS(MPI_ERR_ARG, "did not come from", MPI_Remove_error_class(MPI_ERR_TAG));
  CHECK(!MPI_Remove_error_string(code) && !MPI_Remove_error_code(code) &&
        !MPI_Remove_error_class(class));
  MPI_Comm_get_attr(WORLD, MPI_LASTUSEDCODE, &last, &found);
  CHECK(*last == MPI_ERR_LASTCODE);
  FAILS(MPI_ERR_ARG, "not an error code", MPI_Error_class(code, &class));
}

/* The size of what the split gives, or 0. */
static int split(int type, const char *key, const char *value) {
  MPI_Comm part;
  MPI_Info info;
  int size = 0;
  MPI_Info_create(&info);
  if (key) MPI_Info_set(info, key, value);
  CHECK(MPI_Comm_split_type(WORLD, type, 0, info, &part) == MPI_SUCCESS);
  if (part != MPI_COMM_NULL) MPI_Comm_size(part, &size), MPI_Comm_free(&part);
  CHECK(type != MPI_COMM_TYPE_HW_UNGUIDED ||
        has(info, "mpi_hw_resource_type", size ? "keel://host" : NULL));
  MPI_Info_free(&info);
  return size;
}

static void resources_and_hints(void) {
  char hardware[MPI_MAX_INFO_KEY + 1];
  int here = split(MPI_COMM_TYPE_SHARED, NULL, NULL);
  MPI_Info info;
  MPI_Get_hw_resource_info(&info);
  MPI_Info_get_nthkey(info, 0, hardware);
  CHECK(split(MPI_COMM_TYPE_HW_GUIDED, "mpi_hw_resource_type", hardware) == here);
  CHECK(split(MPI_COMM_TYPE_RESOURCE_GUIDED, "mpi_hw_resource_type", "abacus") == 0);
  CHECK(split(MPI_COMM_TYPE_RESOURCE_GUIDED, "mpi_pset_name", "mpi://WORLD") == ranks);
  CHECK(split(MPI_COMM_TYPE_RESOURCE_GUIDED, "mpi_pset_name", "mpi://SELF") == 1);
  CHECK(split(MPI_COMM_TYPE_HW_UNGUIDED, NULL, NULL) == (here < ranks ? here : 0));
  for (int is_known = 0; is_known < 2; is_known++) {
    const char *kinds = is_known ? "mpi:alloc_mem,system" : "system,cuda:device";
    MPI_Info_set(info, "mpi_assert_memory_alloc_kinds", kinds);
    MPI_Comm_set_info(WORLD, info);
    MPI_Info_free(&info);
    MPI_Comm_get_info(WORLD, &info);
    CHECK(has(info, "mpi_assert_memory_alloc_kinds", is_known ? kinds : NULL));
    CHECK(has(info, "mpi_memory_alloc_kinds", "mpi,system"));
  }
  MPI_Info_free(&info);
}

static void alignment(void) {
  MPI_Comm comms[2] = {WORLD, MPI_COMM_SELF};
  MPI_Win window;
  char *base;
  for (int at = 0; at < 2; at++) {
    MPI_Win_allocate(100, 1, MPI_INFO_NULL, comms[at], &base, &window);
    CHECK((size_t)base % 4096 == 0);
    MPI_Win_free(&window);
  }
}

/* MPI_PROC_NULL stands for the first rank with memory, even where that cannot be reached. */
static void first_part(void) {
  char own[8], *base;
  MPI_Aint size;
  MPI_Win window;
  int unit;
  MPI_Win_create(own, sizeof own, 1, MPI_INFO_NULL, WORLD, &window);
  MPI_Win_shared_query(window, MPI_PROC_NULL, &size, &unit, &base);
  CHECK(rank == 0 ? base == own && size == sizeof own : size == 0);
  MPI_Win_free(&window);
}

static void versions_and_handles(void) {
  int major, minor, truth = 7, falsehood = 7, is_set;
  MPI_Datatype pair;
  MPI_Info info;
  MPI_Get_version(&major, &minor);
  CHECK(major == 5 && minor == 0 && MPI_VERSION == 5);
  MPI_Abi_get_version(&major, &minor);
  MPI_Abi_get_fortran_booleans(sizeof truth, &truth, &falsehood, &is_set);
  CHECK(major == -1 && is_set && truth == 1 && falsehood == 0);
  MPI_Abi_get_info(&info);
  CHECK(has(MPI_Info_fromint(MPI_Info_toint(info)), "mpi_aint_size", "8"));
  FAILS(MPI_ERR_ABI, "gfortran", MPI_Abi_set_fortran_info(info));
  MPI_Info_free(&info);
  MPI_Abi_get_fortran_info(&info);
  CHECK(has(info, "mpi_double_precision_size", "8") && has(info, "mpi_real16_supported", "true"));
  MPI_Info_free(&info);
  MPI_Type_get_value_index(MPI_DOUBLE, MPI_INT, &pair);
  CHECK(pair == MPI_DOUBLE_INT);
  MPI_Type_get_value_index(MPI_DOUBLE, MPI_FLOAT, &pair);
  CHECK(pair == MPI_DATATYPE_NULL);
}

int main(int argc, char **argv) {
  FAILS(MPI_ERR_OTHER, "before MPI_Init", MPI_Barrier(WORLD));
  MPI_Init(&argc, &argv);
  CHECK(has(MPI_INFO_ENV, "mpi_initial_errhandler", "mpi_errors_return"));
  MPI_Comm_rank(WORLD, &rank);
  MPI_Comm_size(WORLD, &ranks);
  next = (rank + 1) % ranks, previous = (rank + ranks - 1) % ranks;
  buffers();
  looking_at_requests();
  error_codes();
  resources_and_hints();
  alignment();
  first_part();
  versions_and_handles();
  return finish();
}
