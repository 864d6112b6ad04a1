/* Dynamic processes. The first argument names a case, and a spawned job is given the same. */
#include "interface/check.h"
#include <signal.h>
#include <unistd.h>

static char *program, **words;
static int rank, size;
static MPI_Comm parent;

static MPI_Comm spawn(int ranks, MPI_Info info, MPI_Comm comm) {
  MPI_Comm children;
  MPI_Comm_spawn(program, words, ranks, info, 0, comm, &children, MPI_ERRCODES_IGNORE);
  return children;
}

static int attribute(int key) {
  int *value, found;
  MPI_Comm_get_attr(WORLD, key, &value, &found);
  return found ? *value : -1;
}

/* Long and partitioned messages, a collective, a window and a file. */
static void use(MPI_Comm comm) {
  enum { LONG = 100000 };
  static int out[LONG], in[LONG];
  int me, all, sum, *cell;
  MPI_Comm_rank(comm, &me);
  MPI_Comm_size(comm, &all);
  int next = (me + 1) % all, last = (me + all - 1) % all;
  for (int at = 0; at < LONG; at++) out[at] = me + at;
  MPI_Sendrecv(out, LONG, MPI_INT, next, 0, in, LONG, MPI_INT, last, 0, comm, MPI_STATUS_IGNORE);
  for (int at = 0; at < LONG; at++) CHECK(in[at] == last + at);
  MPI_Request parts[2];
  MPI_Psend_init(out + 1, 2, 1, MPI_INT, next, 0, comm, MPI_INFO_NULL, parts);
  MPI_Precv_init(in, 2, 1, MPI_INT, last, 0, comm, MPI_INFO_NULL, parts + 1);
  MPI_Startall(2, parts);
  MPI_Pready_range(0, 1, parts[0]);
  for (int at = 0; at < 2; at++)
    MPI_Wait(parts + at, MPI_STATUS_IGNORE), MPI_Request_free(parts + at);
  CHECK(in[0] == last + 1 && in[1] == last + 2);
  MPI_Allreduce(&me, &sum, 1, MPI_INT, MPI_SUM, comm);
  CHECK(sum == all * (all - 1) / 2);
  MPI_Win window;
  MPI_Win_allocate(sizeof(int), sizeof(int), MPI_INFO_NULL, comm, &cell, &window);
  MPI_Win_fence(0, window);
  MPI_Put(&me, 1, MPI_INT, next, 0, 1, MPI_INT, window);
  MPI_Win_fence(0, window);
  CHECK(*cell == last);
  MPI_Win_free(&window);
  MPI_File file;
  int mode = MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE;
  char path[4096];
  if (me == 0) strcat(getcwd(path, sizeof path - 8), "/ranks");
  MPI_Bcast(path, sizeof path, MPI_CHAR, 0, comm);
  CHECK(MPI_File_open(comm, path, mode, MPI_INFO_NULL, &file) == MPI_SUCCESS);
  MPI_File_write_ordered(file, &me, 1, MPI_INT, MPI_STATUS_IGNORE);
  MPI_File_sync(file), MPI_Barrier(comm), MPI_File_sync(file);
  MPI_File_read_at_all(file, next * sizeof(int), in, 1, MPI_INT, MPI_STATUS_IGNORE);
  CHECK(in[0] == next);
  MPI_File_close(&file);
}

/* Merges, and makes a communicator of the same processes from their group. */
static MPI_Comm unite(MPI_Comm *inter, int high) {
  MPI_Comm merged, again;
  MPI_Group group;
  MPI_Intercomm_merge(*inter, high, &merged);
  MPI_Comm_disconnect(inter);
  MPI_Comm_group(merged, &group);
  MPI_Comm_create_from_group(group, "all", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &again);
  MPI_Group_free(&group);
  MPI_Comm_disconnect(&merged);
  use(again);
  return again;
}

/* Parents spawn two children, and all together spawn one more. */
static void generations(void) {
  int is_child = parent != MPI_COMM_NULL, is_last = is_child && size == 1, all;
  MPI_Comm inter = is_child ? parent : spawn(2, MPI_INFO_NULL, WORLD);
  MPI_Comm team = unite(&inter, is_child);
  MPI_Comm_get_parent(&parent);
  CHECK(parent == MPI_COMM_NULL);
  if (!is_last) {
    inter = spawn(1, MPI_INFO_NULL, team);
    MPI_Comm_disconnect(&team);
    team = unite(&inter, 0);
  }
  MPI_Comm_size(team, &all);
  if (is_last) printf("%d in all\n", all);
}

/* Each child says where it runs, and as what. */
static void places(void) {
  if (parent != MPI_COMM_NULL) {
    char folder[4096], *host = getenv("FAKE_HOST"), *given = getenv("GIVEN");
    printf("%d/%d program %d on %s in %s with %s %s of %d\n", rank, size, attribute(MPI_APPNUM),
           host ? host : "here", strrchr(getcwd(folder, sizeof folder), '/'), words[1],
           given ? given : "-", attribute(MPI_UNIVERSE_SIZE));
    MPI_Comm team = unite(&parent, 1);
    MPI_Comm_free(&team);
    return;
  }
  char *base = strrchr(program, '/'), *commands[] = {program, base + 1};
  char *first[] = {"places", "one", NULL}, *second[] = {"places", "two words", NULL};
  int counts[] = {2, 1}, codes[] = {-1, -1, -1};
  MPI_Info infos[] = {MPI_INFO_NULL, MPI_INFO_NULL};
  MPI_Info_create(infos + 1);
  MPI_Info_set(infos[1], "path", strndup(program, base - program));
  MPI_Info_set(infos[1], "wdir", "below");
  MPI_Info_set(infos[1], "env", "GIVEN=a=b");
  if (words[1]) MPI_Info_set(infos[1], "host", words[1]);
  MPI_Comm children;
  MPI_Comm_spawn_multiple(2, commands, (char **[]){first, second}, counts, infos, 0, WORLD,
                          &children, codes);
  CHECK(codes[0] == MPI_SUCCESS && codes[2] == MPI_SUCCESS);
  unite(&children, 0);
}

static void errors(void) {
  MPI_Comm made;
  MPI_Info info;
  char port[MPI_MAX_PORT_NAME];
  int codes[2];
  MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
  MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
#define SPAWN(command, ranks) \
  MPI_Comm_spawn(command, MPI_ARGV_NULL, ranks, MPI_INFO_NULL, 0, WORLD, &made, codes)
  FAILS(MPI_ERR_SPAWN, "no-such-program", SPAWN("no-such-program", 2));
  CHECK(made == MPI_COMM_NULL && (rank != 0 || codes[1] == MPI_ERR_SPAWN));
  FAILS(MPI_ERR_SPAWN, "MPI_Init", SPAWN("true", 2));
  FAILS(MPI_ERR_SPAWN, "status 1", SPAWN("false", 1));
  FAILS(MPI_ERR_ARG, "maxprocs", SPAWN("true", 0));
  FAILS(MPI_ERR_PORT, "not the name", MPI_Comm_connect("host:27", MPI_INFO_NULL, 0, WORLD, &made));
  FAILS(MPI_ERR_ARG, "socket", MPI_Comm_join(-1, &made));
  FAILS(MPI_ERR_NAME, "not published", MPI_Lookup_name("none", MPI_INFO_NULL, port));
  FAILS(MPI_ERR_SERVICE, "not published", MPI_Unpublish_name("none", MPI_INFO_NULL, "port"));
  if (rank == 0) MPI_Open_port(MPI_INFO_NULL, port);
  MPI_Bcast(port, sizeof port, MPI_CHAR, 0, WORLD);
  MPI_Info_create(&info);
  MPI_Info_set(info, "timeout", "0.1");
  if (rank == 1) {
    FAILS(MPI_ERR_PORT, "has not accepted", MPI_Comm_connect(port, info, 0, MPI_COMM_SELF, &made));
    FAILS(MPI_ERR_PORT, "another process", MPI_Close_port(port));
  }
  MPI_Barrier(WORLD);
  if (rank == 0) MPI_Close_port(port);
  FAILS(MPI_ERR_PORT, "closed", MPI_Comm_accept(port, MPI_INFO_NULL, 0, WORLD, &made));
  FAILS(MPI_ERR_PORT, "closed", MPI_Comm_connect(port, MPI_INFO_NULL, 1, WORLD, &made));
  puts("ok");
}

/* What two jobs do once they have met. The second argument says which. */
static void together(MPI_Comm inter, int is_second) {
  if (!strcmp(words[1], "deadlock")) {
    if (rank == 0) MPI_Send(NULL, 0, MPI_INT, 0, 7, inter);
    if (rank == 0) MPI_Recv(NULL, 0, MPI_INT, 0, 8, inter, MPI_STATUS_IGNORE);
  } else if (!strcmp(words[1], "slow")) {
    if (is_second) pause();
    MPI_Barrier(inter);
  } else if (!strcmp(words[1], "unawaited-death")) {
    if (is_second) usleep(300000), raise(SIGKILL);
  } else if (!strcmp(words[1], "death")) {
    if (is_second && rank == size - 1) raise(SIGKILL);
    MPI_Barrier(inter);
  } else {
    MPI_Comm team = unite(&inter, is_second);
    MPI_Comm_disconnect(&team);
    if (is_second && !strcmp(words[1], "late-death")) raise(SIGKILL);
    if (is_second && !strcmp(words[1], "late-status")) MPI_Finalize(), usleep(200000), exit(3);
    if (rank == 0) puts("met");
  }
}

static void serve(void) {
  char port[MPI_MAX_PORT_NAME];
  if (rank == 0) {
    MPI_Open_port(MPI_INFO_NULL, port);
    MPI_Publish_name("service", MPI_INFO_NULL, port);
    printf("%s is open\n", port);
  }
  for (int clients = words[2] ? atoi(words[2]) : 1; clients > 0; clients--) {
    MPI_Comm inter;
    MPI_Comm_accept(port, MPI_INFO_NULL, 0, WORLD, &inter);
    together(inter, 0);
  }
}

/* Each child leaves its name published. */
static void republish(void) {
  char port[MPI_MAX_PORT_NAME];
  if (parent != MPI_COMM_NULL) {
    MPI_Open_port(MPI_INFO_NULL, port);
    MPI_Publish_name("service", MPI_INFO_NULL, port);
    MPI_Comm_disconnect(&parent);
    return;
  }
  MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
  for (int round = 0; round < 2; round++) {
    MPI_Comm child = spawn(1, MPI_INFO_NULL, WORLD);
    MPI_Comm_disconnect(&child);
    for (int tries = 0; MPI_Lookup_name("service", MPI_INFO_NULL, port) == MPI_SUCCESS; tries++)
      CHECK(tries < 3000 && !usleep(10000));
  }
}

/* It is given the port, or else looks it up. */
static void call(void) {
  char port[MPI_MAX_PORT_NAME];
  MPI_Comm inter;
  if (!words[2]) MPI_Lookup_name("service", MPI_INFO_NULL, port);
  MPI_Comm_connect(words[2] ? words[2] : port, MPI_INFO_NULL, 0, WORLD, &inter);
  together(inter, 1);
}

int main(int argc, char **argv) {
  MPI_Init(&argc, &argv);
  program = argv[0], words = argv + 1;
  MPI_Comm_rank(WORLD, &rank);
  MPI_Comm_size(WORLD, &size);
  MPI_Comm_get_parent(&parent);
  int is_child = parent != MPI_COMM_NULL;
  if (!strcmp(words[0], "generations")) generations();
  if (!strcmp(words[0], "places")) places();
  if (!strcmp(words[0], "errors")) errors();
  if (!strcmp(words[0], "spawn"))
    together(is_child ? parent : spawn(2, MPI_INFO_NULL, WORLD), is_child);
  if (!strcmp(words[0], "republish")) republish();
  if (!strcmp(words[0], "serve")) serve();
  if (!strcmp(words[0], "call")) call();
  if (!strcmp(words[0], "join")) {
    MPI_Comm inter;
    MPI_Comm_join(STDIN_FILENO, &inter);
    together(inter, words[2] != NULL);
  }
  MPI_Finalize();
  return 0;
}
