/* MPICH's extensions, as a binary that was built with its header calls them. */
#include <assert.h>
#include <mpi.h>
#include <stdio.h>
#include <string.h>

int MPIX_Comm_revoke(MPI_Comm), MPIX_Delete_error_class(int), MPIX_GPU_query_support(int, int *);
int MPIX_Isend_enqueue(const void *, int, MPI_Datatype, int, int, MPI_Comm, MPI_Request *);
int MPIX_Query_cuda_support(void), MPIX_Request_is_complete(MPI_Request);
void mpix_comm_agree_(MPI_Fint *, MPI_Fint *, MPI_Fint *);

static void names(int code, const char *name) {
    char text[MPI_MAX_ERROR_STRING];
    int class, length;
    MPI_Error_class(code, &class);
    MPI_Error_string(code, text, &length);
    assert(class == MPI_ERR_UNSUPPORTED_OPERATION && strstr(text, name));
}

int main(int argc, char **argv) {
    MPI_Comm comm;
    MPI_Request request;
    int flag = 1, class, code, word;
    MPI_Init(&argc, &argv);
    if (argc > 1) MPIX_Comm_revoke(MPI_COMM_WORLD);

    /* Only this communicator's errors return. */
    MPI_Comm_dup(MPI_COMM_SELF, &comm);
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    names(MPIX_Comm_revoke(comm), "MPIX_Comm_revoke");
    names(MPIX_Isend_enqueue(&flag, 1, MPI_INT, 0, 0, comm, &request), "MPIX_Isend_enqueue");
    mpix_comm_agree_(&comm, &flag, &code);
    names(code, "MPIX_Comm_agree");

    MPIX_GPU_query_support(0, &flag);
    assert(!flag && !MPIX_Query_cuda_support());
    MPI_Irecv(&word, 1, MPI_INT, 0, 0, comm, &request);
    assert(!MPIX_Request_is_complete(request));
    MPI_Send(&flag, 1, MPI_INT, 0, 0, comm);
    while (!MPIX_Request_is_complete(request)) continue;
    MPI_Wait(&request, MPI_STATUS_IGNORE);

    MPI_Add_error_class(&class);
    assert(MPIX_Delete_error_class(class) == MPI_SUCCESS);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    assert(MPI_Remove_error_class(class) != MPI_SUCCESS);
    MPI_Comm_free(&comm);
    MPI_Finalize();
    puts("ok");
}
