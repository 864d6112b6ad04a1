/* Uses each value and layout in which the ABIs differ, and only what MPI 3.1 has. Needs two ranks.
 * Usage: values FILE | hang */
#include "../interface/check.h"

static int rank, peer, barriers, heard_class;
static MPI_Comm heard_comm;
static MPI_File heard_file;
static MPI_Win heard_win;
static MPI_Datatype pair;
static char version[MPI_MAX_LIBRARY_VERSION_STRING];

int MPI_Barrier(MPI_Comm comm) { return barriers++, PMPI_Barrier(comm); }

static int class_of(int code) {
  int class;
  MPI_Error_class(code, &class);
  return class;
}

static int *attribute(int key) {
  int *value, is_set;
  MPI_Comm_get_attr(WORLD, key, &value, &is_set);
  CHECK(is_set);
  return value;
}

static void ranks_and_statuses(void) {
  int got[3], flag, index, translated[2], before, after;
  MPI_Status status = {.MPI_ERROR = 77}, statuses[300];
  MPI_Request requests[300];
  MPI_Recv(got, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD, &status);
  CHECK(status.MPI_SOURCE == MPI_PROC_NULL && status.MPI_TAG == MPI_ANY_TAG);
  MPI_Sendrecv((int[]){1, 2}, 2, MPI_INT, peer, 5, got, 3, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG,
               WORLD, &status);
  CHECK(status.MPI_SOURCE == peer && status.MPI_TAG == 5 && status.MPI_ERROR == 77);
  MPI_Iprobe(peer, 1000, WORLD, &flag, &status);
  CHECK(!flag && status.MPI_TAG == 5 && count_of(&status, MPI_INT) == 2);
  MPI_Count elements;
  MPI_Status_set_elements_x(&status, MPI_DOUBLE, 3L << 32);
  MPI_Status_set_cancelled(&status, 1);
  MPI_Get_elements_x(&status, MPI_DOUBLE, &elements), MPI_Test_cancelled(&status, &flag);
  CHECK(elements == 3L << 32 && flag && status.MPI_SOURCE == peer);

  for (int i = 0; i < 150; i++) MPI_Irecv(NULL, 0, MPI_INT, peer, i, WORLD, &requests[i]);
  for (int i = 0; i < 150; i++) MPI_Isend(NULL, 0, MPI_INT, peer, i, WORLD, &requests[150 + i]);
  MPI_Waitall(300, requests, statuses);
  for (int i = 0; i < 150; i++) CHECK(statuses[i].MPI_TAG == i && requests[2 * i] == MPI_REQUEST_NULL);
  MPI_Waitany(300, requests, &index, &status);
  CHECK(index == MPI_UNDEFINED && status.MPI_SOURCE == MPI_ANY_SOURCE);

  MPI_Group group;
  MPI_Comm line, host;
  MPI_Comm_group(WORLD, &group);
  MPI_Group_translate_ranks(group, 2, (int[]){MPI_PROC_NULL, 1}, group, translated);
  CHECK(translated[0] == MPI_PROC_NULL && translated[1] == 1);
  MPI_Group_free(&group);
  MPI_Cart_create(WORLD, 1, (int[]){2}, (int[]){0}, 0, &line);
  MPI_Cart_shift(line, 0, 1, &before, &after);
  CHECK((rank ? after : before) == MPI_PROC_NULL);
  MPI_Topo_test(line, &flag), CHECK(flag == MPI_CART);
  MPI_Comm_compare(line, WORLD, &flag), CHECK(flag == MPI_CONGRUENT);
  MPI_Comm_split_type(line, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
  MPI_Comm_free(&host), MPI_Comm_free(&line);
  CHECK(line == MPI_COMM_NULL && *attribute(MPI_HOST) == MPI_PROC_NULL);
  CHECK(*attribute(MPI_IO) == MPI_ANY_SOURCE && *attribute(MPI_TAG_UB) >= 32767);
}

static void datatypes(void) {
  MPI_Datatype type, parts[2];
  MPI_Aint addresses[2];
  int integers[8], counts[3], combiner;
  MPI_Type_create_struct(2, (int[]){1, 1}, (MPI_Aint[]){0, 16},
                         (MPI_Datatype[]){MPI_DOUBLE_INT, MPI_UINT8_T}, &type);
  MPI_Type_get_envelope(type, counts, counts + 1, counts + 2, &combiner);
  MPI_Type_get_contents(type, 3, 2, 2, integers, addresses, parts);
  CHECK(combiner == MPI_COMBINER_STRUCT && parts[0] == MPI_DOUBLE_INT && parts[1] == MPI_UINT8_T);
  MPI_Type_free(&type);
  MPI_Type_create_darray(2, rank, 1, (int[]){6}, (int[]){MPI_DISTRIBUTE_CYCLIC},
                         (int[]){MPI_DISTRIBUTE_DFLT_DARG}, (int[]){2}, MPI_ORDER_FORTRAN, MPI_INT, &type);
  MPI_Type_get_contents(type, 8, 0, 1, integers, addresses, parts);
  CHECK(integers[4] == MPI_DISTRIBUTE_CYCLIC && integers[5] == MPI_DISTRIBUTE_DFLT_DARG);
  MPI_Type_size(type, counts), CHECK(counts[0] == 12 && integers[7] == MPI_ORDER_FORTRAN);
  MPI_Type_free(&type);
  MPI_Get_address(MPI_IN_PLACE, addresses), CHECK(addresses[0] == (MPI_Aint)MPI_IN_PLACE);
  MPI_Type_match_size(MPI_TYPECLASS_INTEGER, 2, &type);
  MPI_Type_size(type, counts), CHECK(counts[0] == 2);
}

static void add(void *in, void *inout, int *count, MPI_Datatype *type) {
  CHECK(*type == pair || *type == MPI_INT);
  for (int i = 0; i < *count * (*type == pair ? 2 : 1); i++) ((int *)inout)[i] += ((int *)in)[i];
}

static void collectives(void) {
  int data[2] = {rank, rank}, got, weight = 0;
  MPI_Op op;
  MPI_Comm graph;
  MPI_Alltoallw(MPI_IN_PLACE, NULL, NULL, NULL, data, (int[]){1, 1}, (int[]){0, 4},
                (MPI_Datatype[]){MPI_INT, MPI_INT}, WORLD);
  CHECK(data[0] == 0 && data[1] == 1);
  MPI_Type_contiguous(2, MPI_INT, &pair), MPI_Type_commit(&pair);
  MPI_Op_create(add, 1, &op);
  MPI_Allreduce(MPI_IN_PLACE, data, 1, pair, op, WORLD);
  MPI_Allreduce(MPI_IN_PLACE, data, 2, MPI_INT, op, WORLD);
  CHECK(data[1] == 4);
  MPI_Op_free(&op), MPI_Type_free(&pair);
  /* One edge, from rank 0 to rank 1. */
  MPI_Dist_graph_create_adjacent(WORLD, rank, &peer, rank ? (int[]){9} : MPI_WEIGHTS_EMPTY, peer, &peer,
                                 peer ? (int[]){9} : MPI_WEIGHTS_EMPTY, MPI_INFO_NULL, 0, &graph);
  MPI_Dist_graph_neighbors(graph, rank, &got, &weight, peer, &got, &weight);
  CHECK(got == peer && weight == 9);
  MPI_Datatype type = MPI_INT;
  MPI_Neighbor_alltoallw(data + 1, (int[]){1}, (MPI_Aint[]){0}, &type, &got, (int[]){1}, (MPI_Aint[]){0},
                         &type, graph);
  CHECK(got == (rank ? 4 : 1));
  MPI_Comm_free(&graph);
}

static int forget(MPI_Comm comm, int key, void *value, void *own_key) {
  heard_comm = comm;
  return key == *(int *)own_key ? MPI_SUCCESS : MPI_ERR_KEYVAL;
}

static int query(void *state, MPI_Status *status) {
  status->MPI_SOURCE = MPI_PROC_NULL, status->MPI_TAG = 3;
  MPI_Status_set_cancelled(status, 0);
  return MPI_Status_set_elements(status, MPI_INT, 7);
}

static int release(void *state) { return MPI_SUCCESS; }
static int cancel(void *state, int is_complete) { return MPI_SUCCESS; }
static void on_comm(MPI_Comm *comm, int *code, ...) { heard_comm = *comm, heard_class = class_of(*code); }
static void on_file(MPI_File *file, int *code, ...) { heard_file = *file, heard_class = class_of(*code); }
static void on_win(MPI_Win *win, int *code, ...) { heard_win = *win, heard_class = class_of(*code); }

static void callbacks(void) {
  static int key;
  int *value, is_set;
  MPI_Comm copy, freed;
  MPI_Request request;
  MPI_Status status;
  MPI_Comm_create_keyval(MPI_COMM_DUP_FN, forget, &key, &key);
  MPI_Comm_set_attr(WORLD, key, &rank);
  MPI_Comm_dup(WORLD, &copy);
  MPI_Comm_get_attr(freed = copy, key, &value, &is_set);
  MPI_Comm_free(&copy), CHECK(is_set && value == &rank && heard_comm == freed);
  MPI_Comm_delete_attr(WORLD, key), CHECK(heard_comm == WORLD);
  MPI_Comm_free_keyval(&key), CHECK(key == MPI_KEYVAL_INVALID);
  MPI_Grequest_start(query, release, cancel, NULL, &request);
  MPI_Grequest_complete(request), MPI_Wait(&request, &status);
  CHECK(status.MPI_SOURCE == MPI_PROC_NULL && status.MPI_TAG == 3 && count_of(&status, MPI_INT) == 7);
}

static void wrong_calls(void) {
  int code;
  MPI_Request request;
  MPI_Status status;
  for (int wrong = -5; wrong < 0; wrong++) {
    code = MPI_Send(&code, 1, MPI_INT, wrong, 0, WORLD);
    CHECK(class_of(code) == (wrong == MPI_PROC_NULL ? MPI_SUCCESS : MPI_ERR_RANK));
  }
  CHECK(MPI_T_cvar_get_num(&code) == MPI_T_ERR_NOT_INITIALIZED);
  MPI_Irecv(&code, 1, MPI_INT, peer, 0, WORLD, &request);
  MPI_Send((int[]){1, 2}, 2, MPI_INT, peer, 0, WORLD);
  CHECK(MPI_Waitall(1, &request, &status) == MPI_ERR_IN_STATUS);
  CHECK(class_of(status.MPI_ERROR) == MPI_ERR_TRUNCATE);
}

static void errors(void) {
  int class, code, length;
  MPI_Errhandler handler;
  MPI_Comm_create_errhandler(on_comm, &handler);
  MPI_Comm_set_errhandler(WORLD, handler), MPI_Errhandler_free(&handler);
  heard_comm = MPI_COMM_NULL;
  MPI_Comm_call_errhandler(WORLD, MPI_ERR_ROOT);
  CHECK(heard_comm == WORLD && heard_class == MPI_ERR_ROOT);
  /* Another MPI may be built to check nothing. */
  if (!strncmp(version, "Keel", 4)) wrong_calls();
  MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);

  MPI_Add_error_class(&class), MPI_Add_error_code(MPI_ERR_IO, &code);
  CHECK(class > MPI_ERR_LASTCODE && *attribute(MPI_LASTUSEDCODE) >= class && class_of(code) == MPI_ERR_IO);
  char text[MPI_MAX_ERROR_STRING];
  MPI_Add_error_string(code, "ours"), MPI_Error_string(code, text, &length);
  CHECK(!strcmp(text, "ours"));
}

static void room_for_strings(void) {
  MPI_Info hints;
  int keys, is_set, length;
  char key[MPI_MAX_INFO_KEY + 1];
  MPI_Comm_get_info(WORLD, &hints), MPI_Info_get_nkeys(hints, &keys);
  while (keys--) {
    MPI_Info_get_nthkey(hints, keys, key), MPI_Info_get_valuelen(hints, key, &length, &is_set);
    CHECK(is_set);
  }
  MPI_Info_free(&hints);

  char long_name[300] = {0}, name[300];
  memset(long_name, 'n', sizeof long_name - 1);
  MPI_Comm_set_name(MPI_COMM_SELF, long_name), MPI_Comm_get_name(MPI_COMM_SELF, name, &length);
  CHECK(length == MPI_MAX_OBJECT_NAME - 1);
}

static void windows(void) {
  int *base, *flavor, *model, is_set, got;
  MPI_Errhandler handler;
  MPI_Win win;
  MPI_Win_allocate(4, 4, MPI_INFO_NULL, WORLD, &base, &win);
  MPI_Win_get_attr(win, MPI_WIN_CREATE_FLAVOR, &flavor, &is_set);
  MPI_Win_get_attr(win, MPI_WIN_MODEL, &model, &is_set);
  CHECK(*flavor == MPI_WIN_FLAVOR_ALLOCATE && *model == MPI_WIN_UNIFIED);
  MPI_Win_fence(MPI_MODE_NOPRECEDE | MPI_MODE_NOSTORE, win);
  MPI_Put(&rank, 1, MPI_INT, peer, 0, 1, MPI_INT, win);
  MPI_Put(&rank, 1, MPI_INT, MPI_PROC_NULL, 0, 1, MPI_INT, win);
  MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
  MPI_Win_lock(MPI_LOCK_SHARED, peer, MPI_MODE_NOCHECK, win);
  MPI_Fetch_and_op(NULL, &got, MPI_INT, peer, 0, MPI_NO_OP, win);
  MPI_Win_unlock(peer, win), CHECK(got == rank);
  MPI_Win_create_errhandler(on_win, &handler);
  MPI_Win_set_errhandler(win, handler), MPI_Errhandler_free(&handler);
  MPI_Win_call_errhandler(win, MPI_ERR_RMA_SYNC);
  CHECK(heard_win == win && heard_class == MPI_ERR_RMA_SYNC);
  MPI_Win_free(&win);
}

static void files(const char *path) {
  int mode = MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE, got;
  MPI_Errhandler handler;
  MPI_File file;
  MPI_Status status;
  MPI_File_open(WORLD, path, mode, MPI_INFO_NULL, &file);
  MPI_File_get_amode(file, &got), CHECK(got == mode);
  MPI_File_set_view(file, 4 * rank, MPI_INT, MPI_INT, "native", MPI_INFO_NULL);
  MPI_File_write_all(file, &peer, 1, MPI_INT, &status), CHECK(count_of(&status, MPI_INT) == 1);
  MPI_File_seek(file, -1, MPI_SEEK_CUR);
  MPI_File_read(file, &got, 1, MPI_INT, MPI_STATUS_IGNORE), CHECK(got == peer);
  MPI_File_create_errhandler(on_file, &handler);
  MPI_File_set_errhandler(file, handler), MPI_Errhandler_free(&handler);
  MPI_File_call_errhandler(file, MPI_ERR_AMODE);
  CHECK(heard_file == file && heard_class == MPI_ERR_AMODE);
  MPI_File_close(&file), CHECK(file == MPI_FILE_NULL);
  mode = MPI_MODE_CREATE | MPI_MODE_WRONLY | MPI_MODE_SEQUENTIAL | MPI_MODE_DELETE_ON_CLOSE;
  MPI_Barrier(WORLD);
  CHECK(!MPI_File_open(WORLD, path, mode, MPI_INFO_NULL, &file));
  CHECK(!MPI_File_set_view(file, MPI_DISPLACEMENT_CURRENT, MPI_INT, MPI_INT, "native", MPI_INFO_NULL));
  MPI_File_close(&file);
}

static void tools(void) {
  int count, level, verbosity, bind, scope, none = 0;
  MPI_Datatype type;
  MPI_T_enum names;
  MPI_T_pvar_session session;
  MPI_T_init_thread(MPI_THREAD_FUNNELED, &level), MPI_T_cvar_get_num(&count);
  MPI_T_cvar_get_info(0, NULL, &none, &verbosity, &type, &names, NULL, &none, &bind, &scope);
  CHECK(level >= MPI_THREAD_FUNNELED && bind == MPI_T_BIND_NO_OBJECT);
  CHECK(verbosity >= MPI_T_VERBOSITY_USER_BASIC && verbosity <= MPI_T_VERBOSITY_MPIDEV_ALL);
  CHECK(scope >= MPI_T_SCOPE_CONSTANT && scope <= MPI_T_SCOPE_ALL_EQ && !MPI_Type_size(type, &count));
  MPI_T_pvar_session_create(&session);
  /* MPICH 5.0.2 crashes on this constant of the standard ABI. */
  if (strncmp(version, "MPICH", 5)) CHECK(!MPI_T_pvar_start(session, MPI_T_PVAR_ALL_HANDLES));
  MPI_T_pvar_session_free(&session), MPI_T_finalize();
}

static void integers_for_handles(void) {
  MPI_Comm copy;
  MPI_Comm_dup(WORLD, &copy);
#ifdef MPI_ABI_VERSION
  int major, minor;
  MPI_Abi_get_version(&major, &minor), CHECK(major == MPI_ABI_VERSION && minor == MPI_ABI_SUBVERSION);
  CHECK(MPI_Type_toint(MPI_INT) == (intptr_t)MPI_INT && MPI_Comm_fromint(MPI_Comm_toint(copy)) == copy);
#else
  MPI_Status status = {.MPI_SOURCE = MPI_ANY_SOURCE, .MPI_TAG = 4}, back;
  MPI_Fint in_fortran[8];
  CHECK(MPI_Comm_f2c(MPI_Comm_c2f(copy)) == copy && MPI_Op_f2c(MPI_Op_c2f(MPI_BXOR)) == MPI_BXOR);
  MPI_Status_c2f(&status, in_fortran), MPI_Status_f2c(in_fortran, &back);
  CHECK(back.MPI_SOURCE == MPI_ANY_SOURCE && back.MPI_TAG == 4);
#endif
  MPI_Comm_free(&copy);
}

int main(int argc, char **argv) {
  int level, length;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_SERIALIZED, &level);
  MPI_Get_library_version(version, &length);
  MPI_Comm_rank(WORLD, &rank), peer = 1 - rank;
  if (!strcmp(argv[1], "hang")) MPI_Recv(NULL, 0, MPI_INT, peer, MPI_ANY_TAG, WORLD, MPI_STATUS_IGNORE);
  ranks_and_statuses(), datatypes(), collectives(), callbacks(), errors(), room_for_strings();
  windows(), files(argv[1]), tools(), integers_for_handles();
  CHECK(level == MPI_THREAD_SERIALIZED && barriers == 1);
  if (rank == 0) printf("%.*s\n", (int)strcspn(version, "\n"), version);
  return finish();
}
