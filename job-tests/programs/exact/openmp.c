/* Prints which thread took which iteration, and a sum whose bits depend on their order. */
#include <mpi.h>
#include <omp.h>
#include <stdio.h>

int main(int argc, char **argv) {
  int rank, provided;
  char takers[33] = "";
  double sum = 0, began = omp_get_wtime();
  MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &provided);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  for (int step = 0; step < 3; step++) {
#pragma omp parallel num_threads(4)
    {
#pragma omp for schedule(dynamic) reduction(+ : sum)
      for (int at = 0; at < 32; at++) {
        takers[at] = '0' + omp_get_thread_num();
        sum += 1.0 / (3 + at + rank);
      }
#pragma omp master
      MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
#pragma omp barrier
#pragma omp critical
      sum = sum / 3 + omp_get_thread_num();
    }
  }
  printf("rank %d: %s %a after %.9f s\n", rank, takers, sum, omp_get_wtime() - began);
  MPI_Finalize();
}
