/* A tool that wraps C's functions alone. */
#include <mpi.h>
#include <stdio.h>

static int sends, receives, waits, level;

int MPI_Send(const void *buf, int count, MPI_Datatype type, int dest, int tag, MPI_Comm comm) {
    sends++;
    return PMPI_Send(buf, count, type, dest, tag, comm);
}

int MPI_Irecv(void *buf, int count, MPI_Datatype type, int source, int tag, MPI_Comm comm,
              MPI_Request *request) {
    receives++;
    return PMPI_Irecv(buf, count, type, source, tag, comm, request);
}

int MPI_Waitany(int count, MPI_Request requests[], int *index, MPI_Status *status) {
    waits += status == MPI_STATUS_IGNORE;
    return PMPI_Waitany(count, requests, index, status);
}

int MPI_Pcontrol(const int wanted, ...) {
    level = wanted;
    return MPI_SUCCESS;
}

int MPI_Finalize(void) {
    printf("%d sends, %d receives, %d waits, level %d\n", sends, receives, waits, level);
    return PMPI_Finalize();
}
