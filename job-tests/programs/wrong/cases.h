/* Small wrong programs, each with its corrected twin. Usage: PROGRAM CASE wrong|right
 * A case is a function that reads `wrong` at the one place where the twins differ. */
#include <mpi.h>
#include <stdio.h>
#include <string.h>

#define WORLD MPI_COMM_WORLD
#define IGNORE MPI_STATUS_IGNORE
#define CASE(function) {#function, function}

struct test_case {
  const char *name;
  void (*run)(void);
};

static int rank, ranks, wrong;

static int run_case(int argc, char **argv, const struct test_case *cases) {
  while (argc == 3 && cases->name && strcmp(cases->name, argv[1])) cases++;
  if (argc != 3 || !cases->name) return fputs("usage: PROGRAM CASE wrong|right\n", stderr), 2;
  wrong = !strcmp(argv[2], "wrong");
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(WORLD, &rank);
  MPI_Comm_size(WORLD, &ranks);
  cases->run();
  MPI_Finalize();
  return 0;
}
