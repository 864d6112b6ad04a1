// Rank 0 reads a flag in a loop, which rank 1 sets only once rank 0 has served it.
#include <assert.h>
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

int main(int argc, char **argv) {
    int rank;
    static long word, seen, one = 1;
    MPI_Win window;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Win_create(&word, sizeof word, sizeof word, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    MPI_Win_lock_all(0, window);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 1) usleep(10000);
    for (int round = 0; rank == 1 && round < 200; round++) {
        MPI_Fetch_and_op(&one, &seen, MPI_LONG, 0, 0, MPI_SUM, window);
        MPI_Win_flush(0, window);
        assert(seen == round);
    }
    if (rank == 1) word = 1, MPI_Win_sync(window);
    while (rank == 0 && !seen) {
        MPI_Get(&seen, 1, MPI_LONG, 1, 0, 1, MPI_LONG, window);
        MPI_Win_flush(1, window);
    }
    MPI_Win_unlock_all(window);
    MPI_Win_free(&window);
    if (rank == 0) puts("ok");
    return MPI_Finalize();
}
