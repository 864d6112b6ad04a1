/* Makes a handle of every kind, and frees them only with the argument "right". */
#include <mpi.h>
#include <string.h>

static void combine(void *from, void *to, int *count, MPI_Datatype *type) {
  (void)from, (void)to, (void)count, (void)type;
}

static void handle(MPI_Comm *comm, int *code, ...) { (void)comm, (void)code; }

int main(int argc, char **argv) {
  MPI_Comm comms[3];
  MPI_Datatype type, real;
  MPI_Group group;
  MPI_Op op;
  MPI_Info info;
  MPI_Errhandler handler;
  MPI_Request request;
  MPI_Win window;
  MPI_File file;
  void *memory;
  int key;
  MPI_Init(&argc, &argv);
  for (int at = 0; at < 3; at++) MPI_Comm_dup(MPI_COMM_WORLD, &comms[at]);
  MPI_Type_contiguous(2, MPI_INT, &type);
  MPI_Comm_group(MPI_COMM_WORLD, &group);
  MPI_Op_create(combine, 1, &op);
  MPI_Info_create(&info);
  MPI_Comm_create_errhandler(handle, &handler);
  MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, MPI_COMM_NULL_DELETE_FN, &key, NULL);
  MPI_Recv_init(&key, 1, MPI_INT, 0, 0, MPI_COMM_WORLD, &request);
  MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &window);
  MPI_File_open(MPI_COMM_WORLD, argv[0], MPI_MODE_RDONLY, MPI_INFO_NULL, &file);
  MPI_Alloc_mem(8, MPI_INFO_NULL, &memory);
  /* The first cannot be freed, and the others outlive their handles. */
  MPI_Type_create_f90_real(6, 30, &real);
  MPI_Comm_set_errhandler(MPI_COMM_WORLD, handler);
  MPI_Comm_set_attr(MPI_COMM_WORLD, key, NULL);
  if (argc > 1 && !strcmp(argv[1], "right")) {
    for (int at = 0; at < 3; at++) MPI_Comm_free(&comms[at]);
    MPI_Type_free(&type);
    MPI_Group_free(&group);
    MPI_Op_free(&op);
    MPI_Info_free(&info);
    MPI_Errhandler_free(&handler);
    MPI_Comm_free_keyval(&key);
    MPI_Request_free(&request);
    MPI_Win_free(&window);
    MPI_File_close(&file);
    MPI_Free_mem(memory);
  }
  return MPI_Finalize();
}
