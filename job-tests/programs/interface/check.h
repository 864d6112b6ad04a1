/* Checks that end the job and name their line. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define WORLD MPI_COMM_WORLD

#define CHECK(condition) check(condition, #condition, __FILE__, __LINE__)

/* The call must fail with this class, and its message must hold these words. */
#define FAILS(class, words, call) fails(call, class, words, #call, __FILE__, __LINE__)

static inline void check(int holds, const char *what, const char *file, int line) {
  if (!holds) {
    fprintf(stderr, "%s:%d: wrong: %s\n", file, line, what);
    MPI_Abort(WORLD, 99);
  }
}

static inline void fails(int code, int expected, const char *words, const char *call,
                         const char *file, int line) {
  char message[MPI_MAX_ERROR_STRING];
  int given, length;
  MPI_Error_class(code, &given);
  MPI_Error_string(code, message, &length);
  if (given != expected || !strstr(message, words)) {
    fprintf(stderr, "the call gave %s\n", message);
    check(0, call, file, line);
  }
}

static inline int count_of(const MPI_Status *status, MPI_Datatype type) {
  int count;
  MPI_Get_count(status, type, &count);
  return count;
}

static inline int finish(void) {
  int rank;
  MPI_Comm_rank(WORLD, &rank);
  MPI_Finalize();
  if (rank == 0) puts("ok");
  return 0;
}
