/* Ways to wait outside MPI, right and wrong. Usage: waits CASE; 2 ranks. */
#define _GNU_SOURCE
#include <errno.h>
#include <fenv.h>
#include <mpi.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <setjmp.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define WORLD MPI_COMM_WORLD
#define IS(name) (!strcmp(argv[1], name))
#define CHECK(holds) ((holds) ? 0 : (fprintf(stderr, "line %d\n", __LINE__), MPI_Abort(WORLD, 3)))

static pthread_mutex_t first = PTHREAD_MUTEX_INITIALIZER, second = PTHREAD_MUTEX_INITIALIZER;
static atomic_int flag;
static volatile long laps;
static int rank, balance, ends[2];
static sem_t never;
static sigjmp_buf escape;
static char piece[1 << 18];

static void both(void *(*one)(void *), void *(*other)(void *)) {
  pthread_t threads[2];
  pthread_create(&threads[0], NULL, one, NULL);
  pthread_create(&threads[1], NULL, other, threads);
  for (int at = 0; at < 2; at++) pthread_join(threads[at], NULL);
}

/* Each access is locked, but the two together are not. */
static void *deposit(void *unused) {
  pthread_mutex_lock(&first);
  int seen = balance;
  pthread_mutex_unlock(&first);
  pthread_mutex_lock(&first);
  balance = seen + 1;
  pthread_mutex_unlock(&first);
  return NULL;
}

static void *take_both(void *reversed) {
  pthread_mutex_lock(reversed ? &second : &first);
  pthread_mutex_lock(reversed ? &first : &second); /* the second lock */
  pthread_mutex_unlock(&first);
  pthread_mutex_unlock(&second);
  return NULL;
}

static void *receive_locked(void *unused) {
  pthread_mutex_lock(&first);
  MPI_Recv(NULL, 0, MPI_INT, 1 - rank, 0, WORLD, MPI_STATUS_IGNORE);
  pthread_mutex_unlock(&first);
  return NULL;
}

static void *send_locked(void *unused) {
  MPI_Request request;
  pthread_mutex_lock(&first); /* the sender's lock */
  MPI_Isend(NULL, 0, MPI_INT, 1 - rank, 0, WORLD, &request);
  pthread_mutex_unlock(&first);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  return NULL;
}

static void *poll_mpi(void *unused) {
  for (int found; !flag;) MPI_Iprobe(MPI_ANY_SOURCE, 99, WORLD, &found, MPI_STATUS_IGNORE);
  return NULL;
}

static void *spin(void *unused) {
  while (!flag) {}
  return NULL;
}

static void *spin_and_count(void *unused) {
  while (!flag) laps++;
  return NULL;
}

static void *spin_for_a_time(void *unused) {
  struct timespec began, now;
  clock_gettime(CLOCK_MONOTONIC, &began);
  for (double since = MPI_Wtime(); !flag && rank == 0;) CHECK(MPI_Wtime() - since < 100);
  while (!flag) clock_gettime(CLOCK_MONOTONIC, &now), CHECK(now.tv_sec - began.tv_sec < 100);
  return NULL;
}

static void *poll_under_lock(void *unused) {
  for (int seen = 0; !seen; pthread_mutex_unlock(&first)) pthread_mutex_lock(&first), seen = flag;
  return NULL;
}

static void *raise_flag(void *unused) {
  MPI_Barrier(WORLD);
  usleep(1000);
  MPI_Barrier(WORLD);
  flag = 1;
  return NULL;
}

static void *read_pipe(void *unused) {
  struct pollfd entry = {ends[0], POLLIN};
  CHECK(poll(&entry, 1, 100000) == 1);
  long total = 0;
  for (char some[999]; (laps = read(ends[0], some, sizeof some)) > 0;) total += laps;
  CHECK(total == sizeof piece);
  return NULL;
}

static void *write_pipe(void *unused) {
  sleep(3);
  CHECK(write(ends[1], piece, sizeof piece) == sizeof piece);
  close(ends[1]);
  return NULL;
}

static void on_signal(int number) {
  flag = number;
  if (number == SIGUSR2) sem_post(&never);
  if (number == SIGSEGV) siglongjmp(escape, 1);
}

static void *be_interrupted(void *unused) {
  CHECK(fegetround() == FE_UPWARD);
  CHECK(sleep(1000) > 900 && flag == SIGUSR1);
  sem_wait(&never);
  return (void *)(long)CHECK(!"cancelled");
}

static void *interrupt(void *other) {
  sleep(1);
  pthread_kill(*(pthread_t *)other, SIGUSR1);
  sleep(1);
  pthread_cancel(*(pthread_t *)other);
  return NULL;
}

static void *start_children(void *unused) {
  char line[9] = "";
  int status;
  CHECK(WEXITSTATUS(system("exit 7")) == 7);
  FILE *child = popen("sleep 0.02; echo 17", "r");
  CHECK(fgets(line, sizeof line, child) && atoi(line) == 17 && !pclose(child));
  for (int way = 0; way < 2; way++) {
    pid_t pid = way ? vfork() : fork();
    if (!pid) execlp("sh", "sh", "-c", "exit 5", NULL);
    CHECK(waitpid(pid, &status, 0) == pid && WEXITSTATUS(status) == 5);
  }
  CHECK(execl("/no/such/program", "", NULL) < 0 && errno == ENOENT);
  return NULL;
}

static void *nothing(void *unused) { return NULL; }

int main(int argc, char **argv) {
  int provided;
  MPI_Init_thread(&argc, &argv, strstr(argv[1], "window") ? MPI_THREAD_SINGLE : MPI_THREAD_MULTIPLE, &provided);
  MPI_Comm_rank(WORLD, &rank);
  if (IS("lost-update")) both(deposit, deposit), CHECK(balance == 2);
  if (IS("lock-order")) both(take_both, take_both);
  if (IS("lock-in-mpi")) both(send_locked, receive_locked);
  if (IS("progress-thread")) both(poll_mpi, raise_flag);
  if (IS("spin")) both(spin, raise_flag);
  if (IS("spin-for-a-time")) both(spin_for_a_time, raise_flag);
  if (IS("spin-and-count")) both(spin_and_count, raise_flag);
  if (IS("spin-under-lock")) both(poll_under_lock, raise_flag);
  if (IS("hopeless-spin") && rank == 0) spin(NULL);
  if (IS("pipe")) CHECK(!pipe(ends)), both(read_pipe, write_pipe);
  if (IS("own-output")) {
    int saved = dup(1);
    CHECK(!pipe(ends) && dup2(ends[1], 1) == 1 && !close(ends[1]));
    ends[1] = 1, both(read_pipe, write_pipe), dup2(saved, 1);
  }
  if (IS("named-pipe")) {
    char path[] = "/tmp/keel-pipe-XXXXXX";
    if (rank == 0) CHECK(!close(mkstemp(path)) && !unlink(path) && !mkfifo(path, 0600));
    MPI_Bcast(path, sizeof path, MPI_CHAR, 0, WORLD);
    FILE *pipe = fopen(path, rank ? "r" : "w");
    CHECK(pipe && (rank ? fgetc(pipe) : fputc('x', pipe)) == 'x' && !fclose(pipe));
    if (rank) unlink(path);
  }
  if (IS("children")) both(start_children, nothing);
  if (IS("process-id")) srand(getpid());
  if (IS("slow-child")) {
    /* The sleep must leave the child the time that it would really have. */
    if (!fork()) usleep(50000), _exit(0);
    sleep(30);
    CHECK(waitpid(-1, NULL, WNOHANG) > 0);
  }
  if (IS("signals")) {
    signal(SIGUSR1, on_signal), signal(SIGALRM, on_signal), signal(SIGSEGV, on_signal);
    sem_init(&never, 0, 0);
    fesetround(FE_UPWARD);
    both(be_interrupted, interrupt);
    alarm(500);
    CHECK(pause() < 0 && flag == SIGALRM);
    if (!sigsetjmp(escape, 1)) *(volatile int *)8 = 0;
    CHECK(flag == SIGSEGV);
  }
  if (IS("signal-from-a-rank")) {
    /* Rank 1's only thread waits with no limit, and yet this is no deadlock. */
    pid_t pid = getpid();
    sem_init(&never, 0, 0);
    signal(SIGUSR2, on_signal);
    MPI_Bcast(&pid, sizeof pid, MPI_BYTE, 1, WORLD);
    if (rank == 0) sleep(5), kill(pid, SIGUSR2);
    while (rank == 1 && sem_wait(&never)) {}
  }
  if (IS("window-spin") || IS("window-mutex")) {
    struct { atomic_int turn; pthread_mutex_t lock; } *shared;
    MPI_Win window;
    MPI_Aint size = rank ? 0 : sizeof *shared;
    MPI_Win_allocate_shared(size, 1, MPI_INFO_NULL, WORLD, &shared, &window);
    MPI_Win_shared_query(window, 0, &size, &provided, &shared);
    pthread_mutexattr_t kind;
    pthread_mutexattr_init(&kind);
    pthread_mutexattr_setpshared(&kind, PTHREAD_PROCESS_SHARED);
    if (rank == 0) shared->turn = 0, pthread_mutex_init(&shared->lock, &kind);
    MPI_Barrier(WORLD);
    for (int turn = rank; turn < 20 && IS("window-spin"); turn += 2) {
      while (shared->turn != turn) {}
      shared->turn = turn + 1;
    }
    for (int turn = 0; turn < 10 && IS("window-mutex"); turn++) {
      pthread_mutex_lock(&shared->lock);
      int seen = shared->turn;
      usleep(100);
      shared->turn = seen + 1;
      pthread_mutex_unlock(&shared->lock);
    }
    MPI_Barrier(WORLD);
    CHECK(shared->turn == 20);
    MPI_Win_free(&window);
  }
  MPI_Barrier(WORLD);
  MPI_Finalize();
}
