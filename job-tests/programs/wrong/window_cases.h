/* What the cases of one-sided calls share: one window of ints, whose unit is an int. */
#include "cases.h"
#include <stdlib.h>

enum { CELLS = 16 };

static MPI_Win window;
static int *cells;
static const int one = 1;
/* A load that is stored here is not optimised away. */
static volatile int sink;

static inline void expose(int *memory) {
  cells = memory;
  MPI_Win_create(cells, CELLS * sizeof(int), sizeof(int), MPI_INFO_NULL, WORLD, &window);
}

static inline void allocate(void) {
  MPI_Win_allocate(CELLS * sizeof(int), sizeof(int), MPI_INFO_NULL, WORLD, &cells, &window);
  memset(cells, 0, CELLS * sizeof(int));
  MPI_Barrier(WORLD);
}

static inline void fence(void) { MPI_Win_fence(0, window); }
static inline void lock(int target) { MPI_Win_lock(MPI_LOCK_SHARED, target, 0, window); }
static inline void unlock(int target) { MPI_Win_unlock(target, window); }
static inline void put(int target, int cell) { MPI_Put(&one, 1, MPI_INT, target, cell, 1, MPI_INT, window); }
static inline void get(int *to, int target, int cell) { MPI_Get(to, 1, MPI_INT, target, cell, 1, MPI_INT, window); }
static inline void tell(int peer) { MPI_Send(NULL, 0, MPI_INT, peer, 0, WORLD); }
static inline void hear(int peer) { MPI_Recv(NULL, 0, MPI_INT, peer, 0, WORLD, IGNORE); }

static inline void accumulate(int target, int cell, MPI_Op op) {
  MPI_Accumulate(&one, 1, MPI_INT, target, cell, 1, MPI_INT, op, window);
}

static inline void post_or_start(int posts, int first, int last, int assertions) {
  MPI_Group world, peers;
  MPI_Comm_group(WORLD, &world);
  MPI_Group_range_incl(world, 1, (int[][3]){{first, last, 1}}, &peers);
  if (posts) MPI_Win_post(peers, assertions, window);
  else MPI_Win_start(peers, assertions, window);
  MPI_Group_free(&peers);
  MPI_Group_free(&world);
}
