/* Loops that a compiler turns into vector instructions, beside a put of one element. */
#include "window_cases.h"

static int results[CELLS];

__attribute__((noipa)) static void twice(int *restrict to, const int *restrict from, int count) {
  for (int cell = 0; cell < count; cell++) to[cell] = 2 * from[cell];
}

__attribute__((noipa)) static int sum(const int *from, int count, int stride) {
  int total = 0;
  if (stride == 1)
    for (int cell = 0; cell < count; cell++) total += from[cell];
  else
    for (int cell = 0; cell < count / 2; cell++) total += from[2 * cell];
  return total;
}

static void scaled_beside_a_put(void) {
  allocate();
  fence();
  if (rank == 1) put(0, 5);
  else twice(results, cells, wrong ? CELLS : 4);
  fence();
  MPI_Win_free(&window);
}

/* The twin's vectors span the odd cell, which it does not use. */
static void summed_beside_a_put(void) {
  allocate();
  fence();
  if (rank == 1) put(0, 5);
  else sink = sum(cells, CELLS, wrong ? 1 : 2);
  fence();
  MPI_Win_free(&window);
}

int main(int argc, char **argv) {
  static const struct test_case cases[] = {CASE(scaled_beside_a_put), CASE(summed_beside_a_put), {0}};
  return run_case(argc, argv, cases);
}
