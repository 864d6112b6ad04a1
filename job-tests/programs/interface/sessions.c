/* Usage: sessions CASE. Sessions alone, beside MPI_Init, after MPI_Finalize and in threads, and the
 * ways to end them wrongly. */
#include "check.h"
#include <pthread.h>
#include <unistd.h>

enum { THREADS = 3, LONG = 200000 };
static int rank, ranks, heard;

static MPI_Session begin(const char *level) {
  MPI_Session session;
  MPI_Info info;
  char value[MPI_MAX_INFO_VAL];
  int found;
  MPI_Info_create(&info);
  MPI_Info_set(info, "thread_level", level);
  CHECK(MPI_Session_init(info, MPI_ERRORS_ARE_FATAL, &session) == MPI_SUCCESS);
  MPI_Info_free(&info);
  MPI_Session_get_info(session, &info);
  MPI_Info_get(info, "thread_level", sizeof value - 1, value, &found);
  CHECK(found && !strcmp(value, level));
  MPI_Info_free(&info);
  return session;
}

static MPI_Comm everyone(MPI_Session session, const char *tag) {
  MPI_Group group;
  MPI_Comm comm;
  MPI_Group_from_session_pset(session, "mpi://WORLD", &group);
  MPI_Comm_create_from_group(group, tag, MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
  MPI_Group_free(&group);
  MPI_Comm_set_name(comm, tag);
  return comm;
}

/* A library's whole use of MPI. It leaves freed requests to the end of its session. */
static void *library(void *tag) {
  MPI_Session session = begin("MPI_THREAD_MULTIPLE");
  MPI_Comm comm = everyone(session, tag);
  MPI_Request request;
  int me, all, sum, *out = malloc(2 * LONG * sizeof *out), *in = out + LONG;
  MPI_Comm_rank(comm, &me);
  MPI_Comm_size(comm, &all);
  MPI_Allreduce(&me, &sum, 1, MPI_INT, MPI_SUM, comm);
  CHECK(sum == all * (all - 1) / 2);
  for (int at = 0; at < LONG; at++) out[at] = at + me, in[at] = -1;
  MPI_Irecv(in, LONG, MPI_INT, (me + 1) % all, 0, comm, &request);
  MPI_Request_free(&request);
  MPI_Isend(out, LONG, MPI_INT, (me + all - 1) % all, 0, comm, &request);
  MPI_Request_free(&request);
  MPI_Comm_free(&comm);
  MPI_Session_finalize(&session);
  CHECK(session == MPI_SESSION_NULL);
  memset(out, 0, LONG * sizeof *out);
  for (int at = 0; at < LONG; at++) CHECK(in[at] == at + (me + 1) % all);
  free(out);
  return NULL;
}

static void hear(MPI_Session *session, int *code, ...) { heard += *code != MPI_SUCCESS; }

static void sets_and_handlers(void) {
  MPI_Errhandler handler, back;
  MPI_Session session;
  MPI_Group group;
  MPI_Info info;
  char name[MPI_MAX_PSET_NAME_LEN];
  int sets, room = 0, found;
  heard = 0;
  MPI_Session_create_errhandler(hear, &handler);
  MPI_Info_create(&info);
  MPI_Info_set(info, "thread_level", "many");
  FAILS(MPI_ERR_ARG, "\"many\"", MPI_Session_init(info, handler, &session));
  MPI_Info_free(&info);
  MPI_Session_init(MPI_INFO_NULL, handler, &session);
  MPI_Session_get_num_psets(session, MPI_INFO_NULL, &sets);
  MPI_Session_get_nth_pset(session, MPI_INFO_NULL, 1, &room, NULL);
  CHECK(sets == 2 && room == sizeof "mpi://SELF");
  MPI_Session_get_nth_pset(session, MPI_INFO_NULL, 1, &room, name);
  MPI_Session_get_pset_info(session, name, &info);
  MPI_Info_get(info, "mpi_size", 9, name, &found);
  CHECK(found && !strcmp(name, "1"));
  MPI_Info_free(&info);
  FAILS(MPI_ERR_ARG, "\"mpi://MOON\"", MPI_Group_from_session_pset(session, "mpi://MOON", &group));
  MPI_Session_call_errhandler(session, MPI_ERR_OTHER);
  MPI_Session_get_errhandler(session, &back);
  CHECK(heard == 3 && back == handler);
  MPI_Errhandler_free(&back);
  MPI_Errhandler_free(&handler);
  MPI_Group_from_session_pset(session, "mpi://WORLD", &group);
  MPI_Group_rank(group, &rank);
  MPI_Group_size(group, &ranks);
  MPI_Group_free(&group);
  MPI_Session_finalize(&session);
}

/* Even and odd ranks meet. Their communicator derives from the session, and so uses its buffer. */
static void halves(void) {
  MPI_Session session = begin("MPI_THREAD_SINGLE");
  MPI_Group world, odd, even;
  MPI_Comm both;
  void *address;
  int size, got = -1;
  MPI_Group_from_session_pset(session, "mpi://WORLD", &world);
  MPI_Group_range_incl(world, 1, (int[][3]){{1, ranks - 1, 2}}, &odd);
  MPI_Group_difference(world, odd, &even);
  MPI_Intercomm_create_from_groups(rank % 2 ? odd : even, 0, rank % 2 ? even : odd, 0, "halves",
                                   MPI_INFO_NULL, MPI_ERRORS_RETURN, &both);
  FAILS(MPI_ERR_BUFFER, "no buffer", MPI_Bsend(&rank, 1, MPI_INT, 0, 0, both));
  MPI_Session_attach_buffer(session, MPI_BUFFER_AUTOMATIC, 0);
  if (rank < 2) {
    CHECK(MPI_Bsend(&rank, 1, MPI_INT, 0, 0, both) == MPI_SUCCESS);
    MPI_Recv(&got, 1, MPI_INT, 0, 0, both, MPI_STATUS_IGNORE);
    CHECK(got == 1 - rank);
  }
  MPI_Session_detach_buffer(session, &address, &size);
  CHECK(address == MPI_BUFFER_AUTOMATIC);
  MPI_Comm_disconnect(&both);
  MPI_Session_finalize(&session);
}

static void in_threads(void) {
  pthread_t threads[THREADS];
  char *tags[THREADS] = {"one", "two", "three"};
  for (int at = 0; at < THREADS; at++) pthread_create(&threads[at], NULL, library, tags[at]);
  for (int at = 0; at < THREADS; at++) pthread_join(threads[at], NULL);
}

/* Neither the parents nor their child call MPI_Init. The first parent sends it two partitions. */
static void family(char *program) {
  MPI_Session session = begin("MPI_THREAD_SINGLE");
  MPI_Comm own = everyone(session, "family"), other;
  MPI_Request request;
  MPI_Info info;
  int data[2] = {0};
  MPI_Comm_rank(own, &rank);
  MPI_Comm_get_parent(&other);
  if (other != MPI_COMM_NULL) {
    FAILS(MPI_ERR_COMM, "only from MPI_Init", MPI_Barrier(WORLD));
    MPI_Precv_init(data, 1, 2, MPI_INT, 0, 0, other, MPI_INFO_NULL, &request);
    MPI_Start(&request);
  } else {
    MPI_Info_create(&info);
    MPI_Info_set(info, "mpi_initial_errhandler", "mpi_errors_return");
    MPI_Comm_spawn(program, (char *[]){"spawn", NULL}, 1, info, 0, own, &other, NULL);
    MPI_Info_free(&info);
    data[0] = 3, data[1] = 4;
    MPI_Psend_init(data, 2, 1, MPI_INT, rank ? MPI_PROC_NULL : 0, 0, other, MPI_INFO_NULL,
                   &request);
    MPI_Start(&request);
    MPI_Pready(1, request);
    MPI_Pready(0, request);
  }
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  CHECK(data[0] == 3 && data[1] == 4);
  MPI_Request_free(&request);
  MPI_Comm_disconnect(&other);
  MPI_Session_finalize(&session);
}

static void *late_session(void *unused) {
  sleep(3);
  return library("late");
}

/* Rank 0's funneled session waits for what only its other thread's can bring about. */
static void beside_a_funneled_session(void) {
  MPI_Session session = begin("MPI_THREAD_FUNNELED");
  MPI_Comm comm = everyone(session, "first");
  pthread_t thread;
  int first;
  MPI_Comm_rank(comm, &first);
  first = first == 0;
  if (first) pthread_create(&thread, NULL, late_session, NULL);
  else library("late");
  MPI_Barrier(comm);
  if (first) pthread_join(thread, NULL);
  MPI_Comm_free(&comm);
  MPI_Session_finalize(&session);
}

static void at_exit(void) { library("exit handler"); }

static void wrongly(const char *how) {
  MPI_Session session = begin("MPI_THREAD_SINGLE");
  MPI_Comm comm = everyone(session, "solver");
  MPI_Comm_rank(comm, &rank);
  if (!strcmp(how, "deadlock") && rank == 0)
    MPI_Recv(&ranks, 1, MPI_INT, 1, 7, comm, MPI_STATUS_IGNORE);
  if (!strcmp(how, "absent") && rank == 0) everyone(session, "second");
  if (!strcmp(how, "tags")) everyone(session, rank ? "color" : "colour");
  if (!strcmp(how, "world")) MPI_Barrier(WORLD);
  if (!strcmp(how, "unended") && rank == 1) exit(0);
  MPI_Session_finalize(&session);
  if (!strcmp(how, "late")) MPI_Barrier(comm);
}

int main(int argc, char **argv) {
  int flag;
  if (!strcmp(argv[1], "alone")) {
    atexit(at_exit);
    sets_and_handlers();
    for (int round = 0; round < 3; round++) library("again");
    /* Ranks need not start equally many. */
    if (rank == 0) sets_and_handlers();
    if (ranks > 1) halves();
    MPI_Initialized(&flag);
    CHECK(!flag);
  } else if (!strcmp(argv[1], "after")) {
    MPI_Init(&argc, &argv);
    MPI_Finalize();
    library("after");
    MPI_Finalized(&flag);
    CHECK(flag);
  } else if (!strcmp(argv[1], "around")) {
    MPI_Session outer = begin("MPI_THREAD_FUNNELED");
    MPI_Comm comm = everyone(outer, "outer");
    MPI_Init(&argc, &argv);
    library("within");
    MPI_Barrier(WORLD);
    MPI_Finalize();
    MPI_Barrier(comm);
    MPI_Session_finalize(&outer);
  } else if (!strcmp(argv[1], "spawn")) {
    family(argv[0]);
  } else if (!strcmp(argv[1], "beside")) {
    beside_a_funneled_session();
  } else if (!strcmp(argv[1], "threads")) {
    in_threads();
    in_threads();
  } else if (!strcmp(argv[1], "threads-within")) {
    MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &flag);
    in_threads();
    MPI_Finalize();
  } else {
    wrongly(argv[1]);
  }
  puts("ok");
  return 0;
}
