/* Two ranks wait for each other in MPI. Each has another thread, which sleeps as the argument says. */
#include <mpi.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

/* Longer than any proof takes. */
enum { SECONDS = 5 };

static const char *how;
static sem_t own, *gate = &own;
static int rank;

static int is(const char *name) { return !strcmp(how, name); }

static void open_gate(int signal) {
    (void)signal;
    sem_post(gate);
}

static void open_gate_slowly(int number) {
    signal(number, SIG_IGN);
    sleep(SECONDS);
    sem_post(gate);
}

static void *send_once_woken(void *unused) {
    struct timespec end = {time(NULL) + SECONDS + 1, 0};
    if (is("timeout")) sem_timedwait(gate, &end);
    else while (sem_wait(gate)) {}
    MPI_Send(NULL, 0, MPI_INT, 1 - rank, 0, MPI_COMM_WORLD);
    return unused;
}

static void *receive(void *unused) {
    MPI_Recv(NULL, 0, MPI_INT, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    return unused;
}

static void *wake_later(void *unused) {
    sleep(SECONDS);
    sem_post(gate);
    return unused;
}

int main(int argc, char **argv) {
    int level;
    pthread_t thread, waker;
    how = argv[1];
    if (is("process")) gate = mmap(NULL, sizeof own, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    sem_init(gate, is("process"), 0);
    if (is("process") && !fork()) _exit(wake_later(NULL) != NULL);
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &level);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (is("alarm")) signal(SIGALRM, open_gate), alarm(SECONDS);
    if (is("handler")) signal(SIGALRM, open_gate_slowly), alarm(1);
    if (is("signal")) signal(SIGUSR1, open_gate);
    if (is("thread")) pthread_create(&waker, NULL, wake_later, NULL);
    pthread_create(&thread, NULL, is("join") ? receive : send_once_woken, NULL);
    if (!is("join")) receive(NULL);
    pthread_join(thread, NULL);
    if (is("thread")) pthread_join(waker, NULL);
    MPI_Finalize();
    puts("ok");
}
