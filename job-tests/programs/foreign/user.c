/* Calls the functions of library.c that its arguments name, and has faults of its own. */
#include <dlfcn.h>
#include <mpi.h>
#include <string.h>

#define WORLD MPI_COMM_WORLD

int main(int argc, char **argv) {
    int rank, value = 0;
    void *library = dlopen(argv[1], RTLD_NOW);
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    for (int at = 2; at < argc; at++) {
        if (!strcmp(argv[at], "hang")) {
            if (rank) MPI_Send(&value, 1, MPI_INT, 0, 7, WORLD);
            else MPI_Recv(&value, 1, MPI_INT, 1, 8, WORLD, MPI_STATUS_IGNORE); /* the hang */
        } else if (!strcmp(argv[at], "own_types")) {
            if (rank) MPI_Send(&value, 1, MPI_INT, 0, 9, WORLD);
            else MPI_Recv(&value, 1, MPI_FLOAT, 1, 9, WORLD, MPI_STATUS_IGNORE); /* own types */
        } else if (!strcmp(argv[at], "forms")) {
            MPI_Request request = MPI_REQUEST_NULL;
            if (rank) MPI_Barrier(WORLD);
            else MPI_Ibarrier(WORLD, &request);
            MPI_Wait(&request, MPI_STATUS_IGNORE);
        } else if (!strcmp(argv[at], "chatter")) {
            for (int turn = 0; turn < 50; turn++)
                MPI_Sendrecv_replace(&value, 1, MPI_INT, 1 - rank, 0, 1 - rank, 0, WORLD, MPI_STATUS_IGNORE);
        } else {
            ((void (*)(void))dlsym(library, argv[at]))(); /* into the library */
        }
    }
    MPI_Finalize();
}
