/* A parent spawns three workers, and adds up what they send. With an argument it waits for the
 * wrong tag. */
#include <mpi.h>
#include <stdio.h>

int main(int argc, char **argv) {
  MPI_Comm other;
  int value, sum = 0;
  MPI_Init(&argc, &argv);
  MPI_Comm_get_parent(&other);
  if (other != MPI_COMM_NULL) {
    MPI_Comm_rank(MPI_COMM_WORLD, &value);
    MPI_Send(&value, 1, MPI_INT, 0, 7, other);
  } else {
    MPI_Comm_spawn(argv[0], MPI_ARGV_NULL, 3, MPI_INFO_NULL, 0, MPI_COMM_SELF, &other,
                   MPI_ERRCODES_IGNORE);
    MPI_Comm_set_name(other, "workers");
    for (int worker = 0; worker < 3; worker++) {
      MPI_Recv(&value, 1, MPI_INT, worker, argc > 1 ? 8 : 7, other, MPI_STATUS_IGNORE);
      sum += value;
    }
    printf("the sum is %d\n", sum);
  }
  MPI_Finalize();
  return 0;
}
