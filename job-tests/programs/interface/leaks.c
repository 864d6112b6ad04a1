/* Usage: leaks COUNT. Makes and frees that many of each kind of object, and measures the heap. */
#include "check.h"
#include <malloc.h>

/* Queues may still grow a little after the warm-up. */
enum { WARM_UP = 2000, SLACK = 64 << 10 };
static int rounds;

static void communicator(void) {
  MPI_Comm comm;
  MPI_Comm_dup(WORLD, &comm);
  MPI_Comm_free(&comm);
}

static void datatype(void) {
  MPI_Datatype inner, outer;
  MPI_Type_vector(3, 1, 2, MPI_INT, &inner);
  MPI_Type_contiguous(2, inner, &outer);
  MPI_Type_commit(&outer);
  MPI_Type_free(&inner);
  MPI_Type_free(&outer);
}

static void requests(void) {
  static int out, in, tag;
  MPI_Request receive, send;
  tag++;
  MPI_Recv_init(&in, 1, MPI_INT, 0, tag, MPI_COMM_SELF, &receive);
  MPI_Start(&receive);
  MPI_Issend(&out, 1, MPI_INT, 0, tag, MPI_COMM_SELF, &send);
  MPI_Request_free(&send);
  MPI_Wait(&receive, MPI_STATUS_IGNORE);
  MPI_Request_free(&receive);
}

static void attribute_and_info(void) {
  MPI_Info info;
  int key;
  MPI_Info_create(&info);
  MPI_Info_set(info, "key", "value");
  MPI_Info_free(&info);
  MPI_Comm_create_keyval(MPI_COMM_DUP_FN, MPI_COMM_NULL_DELETE_FN, &key, NULL);
  MPI_Comm_set_attr(WORLD, key, NULL);
  MPI_Comm_delete_attr(WORLD, key);
  MPI_Comm_free_keyval(&key);
}

static long heap(void) {
  MPI_Barrier(WORLD);
  struct mallinfo2 info = mallinfo2();
  return info.uordblks + info.hblkhd;
}

static void leaks_nothing(const char *name, void (*make_and_free)(void)) {
  for (int i = 0; i < WARM_UP; i++) make_and_free();
  long before = heap();
  for (int i = 0; i < rounds; i++) make_and_free();
  long growth = heap() - before;
  printf("%s: the heap grew by %ld bytes\n", name, growth);
  CHECK(growth < SLACK);
}

int main(int argc, char **argv) {
  MPI_Init(&argc, &argv);
  rounds = atoi(argv[1]);
  leaks_nothing("communicators", communicator);
  leaks_nothing("datatypes", datatype);
  leaks_nothing("requests", requests);
  leaks_nothing("attributes and info objects", attribute_and_info);
  return finish();
}
