/* The last calls before MPI_Finalize are copies of a communicator whose attribute refuses them. */
#include "check.h"

static int refuse(MPI_Comm old, int key, void *state, void *in, void *out, int *flag) {
  return MPI_ERR_OTHER;
}

int main(int argc, char **argv) {
  int key;
  MPI_Comm copy;
  MPI_Request request;
  MPI_Init(&argc, &argv);
  MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
  MPI_Comm_create_keyval(refuse, MPI_COMM_NULL_DELETE_FN, &key, NULL);
  MPI_Comm_set_attr(WORLD, key, NULL);
  CHECK(MPI_Comm_dup(WORLD, &copy) != MPI_SUCCESS);
  CHECK(MPI_Comm_idup(WORLD, &copy, &request) != MPI_SUCCESS);
  MPI_Finalize();
  return 0;
}
