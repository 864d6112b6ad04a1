/* Makes the wrong calls that the test has written in wrong_calls.h. Needs one rank. */
#include "check.h"

#define REFUSES(class, call) refuses(call, class, #class, #call)

static int misses;

static void refuses(int code, int expected, const char *name, const char *call) {
  char message[MPI_MAX_ERROR_STRING];
  int class, length;
  MPI_Error_class(code, &class);
  if (class == expected) return;
  MPI_Error_string(code, message, &length);
  fprintf(stderr, "%s\n  gave %s, not %s\n", call, message, name);
  misses++;
}

int main(int argc, char **argv) {
  MPI_Comm comm;
  MPI_File file;
  MPI_Group group;
  MPI_Info info;
  MPI_Session session;
  MPI_Win window;
  long exposed[8];
  MPI_Init(&argc, &argv);
  MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
  /* A ring, so that the calls for topologies and neighbours get as far as their arguments. */
  MPI_Cart_create(WORLD, 1, (int[]){1}, (int[]){1}, 0, &comm);
  MPI_Comm_group(comm, &group);
  MPI_Info_create(&info);
  MPI_Info_set(info, "k", "v");
  MPI_Win_create(exposed, sizeof exposed, 1, info, comm, &window);
  MPI_Win_set_errhandler(window, MPI_ERRORS_RETURN);
  MPI_Session_init(info, MPI_ERRORS_RETURN, &session);
  MPI_File_open(comm, "/dev/null", MPI_MODE_RDWR, info, &file);
  MPI_Win_lock_all(0, window);
#include "wrong_calls.h"
  CHECK(misses == 0);
  MPI_Win_unlock_all(window);
  MPI_File_close(&file);
  MPI_Win_free(&window);
  MPI_Session_finalize(&session);
  return finish();
}
