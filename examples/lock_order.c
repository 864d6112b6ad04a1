/* Two threads take two locks in opposite orders. It hangs only if one overtakes the other between them. */
#include <mpi.h>
#include <pthread.h>

static pthread_mutex_t queue = PTHREAD_MUTEX_INITIALIZER, journal = PTHREAD_MUTEX_INITIALIZER;

static void *write_journal(void *unused) {
  for (int entry = 0; entry < 4; entry++) {
    pthread_mutex_lock(&journal);
    pthread_mutex_lock(&queue);
    pthread_mutex_unlock(&queue);
    pthread_mutex_unlock(&journal);
  }
  return NULL;
}

int main(int argc, char **argv) {
  int provided;
  pthread_t writer;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &provided);
  pthread_create(&writer, NULL, write_journal, NULL);
  for (int step = 0; step < 4; step++) {
    pthread_mutex_lock(&queue);
    pthread_mutex_lock(&journal);
    pthread_mutex_unlock(&journal);
    pthread_mutex_unlock(&queue);
  }
  pthread_join(writer, NULL);
  MPI_Finalize();
}
