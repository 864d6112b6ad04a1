/* Wrong: the count is of bytes, so the broadcast runs past the end of the array.
 * Run it with `keel sim -n 2`. */
#include <mpi.h>

int main(int argc, char **argv) {
  int row[6] = {1, 2, 3, 4, 5, 6};
  MPI_Init(&argc, &argv);
  MPI_Bcast(row, sizeof row, MPI_INT, 0, MPI_COMM_WORLD);
  return MPI_Finalize();
}
