/* A second thread completes the request that the first waits for, just before MPI_Finalize. */
#include <mpi.h>
#include <pthread.h>
#include <unistd.h>

static void *send_late(void *unused) {
  sleep(1);
  MPI_Send(NULL, 0, MPI_INT, 0, 0, MPI_COMM_SELF);
  return unused;
}

int main(int argc, char **argv) {
  int given;
  pthread_t thread;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &given);
  pthread_create(&thread, NULL, send_late, NULL);
  MPI_Recv(NULL, 0, MPI_INT, 0, 0, MPI_COMM_SELF, MPI_STATUS_IGNORE);
  pthread_join(thread, NULL);
  return MPI_Finalize();
}
