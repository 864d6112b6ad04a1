/* A library that works on any real MPI, and breaks one rule in each function. It takes two ranks. */
#include <mpi.h>
#include <stdlib.h>

#define WORLD MPI_COMM_WORLD

static int rank(void) {
    int rank;
    MPI_Comm_rank(WORLD, &rank);
    return rank;
}

static void expect(int holds) {
    if (!holds) abort();
}

void buffering(void) {
    int out[100], in[100];
    for (int at = 0; at < 100; at++) out[at] = rank();
    MPI_Send(out, 100, MPI_INT, 1 - rank(), 1, WORLD);
    for (int at = 0; at < 100; at++) out[at] = -1;
    MPI_Recv(in, 100, MPI_INT, 1 - rank(), 1, WORLD, MPI_STATUS_IGNORE);
    expect(in[99] == 1 - rank());
}

void type_mismatch(void) {
    int value = 7;
    unsigned got = 0;
    if (rank()) MPI_Send(&value, 1, MPI_INT, 0, 2, WORLD);
    else MPI_Recv(&got, 1, MPI_UNSIGNED, 1, 2, WORLD, MPI_STATUS_IGNORE);
    expect(rank() || got == 7);
}

void collective_types(void) {
    int value = rank() ? 0 : 7;
    MPI_Bcast(&value, 1, rank() ? MPI_UNSIGNED : MPI_INT, 0, WORLD);
    expect(value == 7);
}

void spare_room(void) {
    int value = 7, all[4] = {0}, counts[] = {1, 2}, places[] = {0, 2};
    MPI_Gatherv(&value, 1, MPI_INT, all, counts, places, MPI_INT, 0, WORLD);
    expect(rank() || all[2] == 7);
}

void forbidden(void) {
    MPI_Comm part;
    MPI_Comm_split(WORLD, -5, 0, &part);
    MPI_Comm_free(&part);
}

void overlap(void) {
    int value = 7;
    MPI_Request requests[2];
    for (int at = 0; at < 2; at++) {
        if (rank()) MPI_Isend(&value, 1, MPI_INT, 0, 3, WORLD, &requests[at]);
        else MPI_Irecv(&value, 1, MPI_INT, 1, 3, WORLD, &requests[at]);
    }
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
}

void send_buffer_changed(void) {
    int value = 7;
    MPI_Request request;
    if (rank()) {
        MPI_Isend(&value, 1, MPI_INT, 0, 4, WORLD, &request);
        value = 8;
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    } else {
        MPI_Recv(&value, 1, MPI_INT, 1, 4, WORLD, MPI_STATUS_IGNORE);
    }
}

void leaked_request(void) {
    static int value;
    MPI_Request request;
    if (rank()) MPI_Irecv(&value, 1, MPI_INT, 0, 5, WORLD, &request);
}

void unreceived_message(void) {
    static int value;
    MPI_Request request;
    if (rank()) {
        MPI_Isend(&value, 1, MPI_INT, 0, 6, WORLD, &request);
        MPI_Request_free(&request);
    }
}

void leaked_handle(void) {
    MPI_Comm copy;
    MPI_Comm_dup(WORLD, &copy);
}
