/* Attributes, info objects, error handlers and error classes. */
#include "check.h"

static char deleted[8];
static int heard_code, heard_comm;

static int on_delete(MPI_Comm comm, int key, void *value, void *refusal) {
  int size;
  CHECK(MPI_Comm_size(comm, &size) == MPI_SUCCESS);
  if (refusal && *(int *)refusal) return *(int *)refusal;
  strcat(deleted, value);
  return MPI_SUCCESS;
}

static void on_error(MPI_Comm *comm, int *code, ...) { heard_comm = *comm, heard_code = *code; }

static void attributes(void) {
  int copied, plain, found, refusal = 0, *limit;
  char *value;
  MPI_Comm first, second;
  MPI_Comm_create_keyval(MPI_COMM_DUP_FN, on_delete, &copied, &refusal);
  MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, on_delete, &plain, NULL);
  MPI_Comm_dup(WORLD, &first);
  MPI_Comm_set_attr(first, copied, "a");
  MPI_Comm_set_attr(first, copied, "b");
  MPI_Comm_set_attr(first, plain, "c");
  MPI_Comm_dup(first, &second);
  MPI_Comm_get_attr(second, plain, &value, &found);
  CHECK(!found);
  MPI_Comm_get_attr(second, copied, &value, &found);
  CHECK(found && *value == 'b');
  refusal = MPI_ERR_OTHER;
  CHECK(MPI_Comm_delete_attr(second, copied) == MPI_ERR_OTHER);
  refusal = 0;
  FAILS(MPI_ERR_KEYVAL, "not a datatype", MPI_Type_set_attr(MPI_INT, plain, NULL));
  MPI_Comm_free_keyval((int[]){copied});
  CHECK(MPI_Comm_free_keyval(&copied) == MPI_SUCCESS);
  MPI_Comm_free(&first);
  MPI_Comm_free(&second);
  CHECK(copied == MPI_KEYVAL_INVALID && !strcmp(deleted, "acbb"));

  MPI_Comm_get_attr(WORLD, MPI_TAG_UB, &limit, &found);
  CHECK(found && *limit >= 32767);
  MPI_Sendrecv_replace(&found, 1, MPI_INT, 0, *limit, 0, *limit, MPI_COMM_SELF, MPI_STATUS_IGNORE);
  FAILS(MPI_ERR_KEYVAL, "predefined", MPI_Comm_set_attr(WORLD, MPI_TAG_UB, NULL));
  MPI_Comm_set_attr(MPI_COMM_SELF, plain, "z");
}

static void info_objects(void) {
  MPI_Info info, copy;
  char text[MPI_MAX_INFO_VAL + 2] = "";
  int room = 4, found, keys;
  MPI_Info_create(&info);
  MPI_Info_set(info, "first", "old");
  MPI_Info_set(info, "second", "two");
  MPI_Info_set(info, "first", "a long value");
  MPI_Info_dup(info, &copy);
  MPI_Info_delete(info, "first");
  FAILS(MPI_ERR_INFO_NOKEY, "first", MPI_Info_delete(info, "first"));
  MPI_Info_get_string(copy, "first", &room, text, &found);
  CHECK(found && room == 13 && !strcmp(text, "a l"));
  MPI_Info_get_nkeys(copy, &keys);
  MPI_Info_get_nthkey(copy, 1, text);
  CHECK(keys == 2 && !strcmp(text, "second"));
  memset(text, 'x', sizeof text - 1);
  FAILS(MPI_ERR_INFO_KEY, "1025", MPI_Info_set(info, text, "v"));
  FAILS(MPI_ERR_INFO_VALUE, "1025", MPI_Info_set(info, "k", text));
  MPI_Info_free(&info);
  MPI_Info_free(&copy);
  MPI_Info_get(MPI_INFO_ENV, "maxprocs", 9, text, &found);
  MPI_Comm_size(WORLD, &keys);
  CHECK(found && atoi(text) == keys);
}

static void error_handlers(void) {
  MPI_Errhandler handler, found;
  MPI_Comm parent, child;
  MPI_Request request;
  int class, code, pair[2] = {0}, one;
  MPI_Comm_create_errhandler(on_error, &handler);
  MPI_Comm_dup(MPI_COMM_SELF, &parent);
  MPI_Comm_set_errhandler(parent, handler);
  MPI_Comm_dup(parent, &child);
  MPI_Comm_get_errhandler(child, &found);
  CHECK(found == handler);
  MPI_Errhandler_free(&found);
  MPI_Errhandler_free(&handler);
  MPI_Comm_free(&parent);

  /* A request's error goes to the handler of its communicator. */
  MPI_Irecv(&one, 1, MPI_INT, 0, 0, child, &request);
  MPI_Send(pair, 2, MPI_INT, 0, 0, child);
  CHECK(MPI_Wait(&request, MPI_STATUS_IGNORE) == heard_code && heard_comm == child);
  FAILS(MPI_ERR_TRUNCATE, "MPI_Wait", heard_code);

  MPI_Add_error_class(&class);
  MPI_Add_error_code(class, &code);
  MPI_Add_error_string(code, "the mesh is torn");
  CHECK(MPI_Comm_call_errhandler(child, code) == MPI_SUCCESS && class > MPI_ERR_LASTCODE);
  FAILS(class, "the mesh is torn", heard_code);
  MPI_Comm_free(&child);
}

int main(int argc, char **argv) {
  int provided, flag;
  MPI_Initialized(&flag);
  CHECK(!flag);
  MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &provided);
  CHECK(provided == MPI_THREAD_MULTIPLE);
  MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
  attributes();
  info_objects();
  error_handlers();
  finish();
  MPI_Finalized(&flag);
  CHECK(flag && !strcmp(deleted, "acbbz"));
  return 0;
}
