/* What stencil, particle, sparse, FFT, graph and PGAS codes do, on any even number of ranks. */
#include "timing.h"
#include <pthread.h>
#include <stddef.h>

enum { MOST_RANKS = 1024, FEW = 16, PARTITIONS = 8, THREAD_ROUNDS = 100 };
#define LEFT ((rank + ranks - 1) % ranks)
#define RIGHT ((rank + 1) % ranks)
#define IGNORE MPI_STATUSES_IGNORE

static MPI_Request requests[2 * FEW];
static MPI_Datatype type;
static MPI_Comm comm;

/* Point to point, round a ring. */

static void start_halo(int count, MPI_Datatype of, size_t apart) {
  MPI_Irecv(in, count, of, LEFT, 0, WORLD, &requests[0]);
  MPI_Irecv(in + apart, count, of, RIGHT, 1, WORLD, &requests[1]);
  MPI_Isend(out, count, of, RIGHT, 0, WORLD, &requests[2]);
  MPI_Isend(out + apart, count, of, LEFT, 1, WORLD, &requests[3]);
}

static void halo(void) { use_buffers(2 * bytes), start_halo(bytes, MPI_BYTE, bytes), MPI_Waitall(4, requests, IGNORE); }
static void typed_halo(void) { start_halo(1, type, 4 * bytes), MPI_Waitall(4, requests, IGNORE); }

static void polled_halo(void) {
  use_buffers(2 * bytes), start_halo(bytes, MPI_BYTE, bytes);
  for (int done = 0; !done;) MPI_Testall(4, requests, &done, IGNORE);
}

/* The interior takes about as long as one copy of the halo. */
static void overlap(void) {
  use_buffers(2 * bytes), start_halo(bytes, MPI_BYTE, bytes);
  for (int step = 0; step < bytes / 16; step++) sum += step;
  MPI_Waitall(4, requests, IGNORE);
}

static void shift(void) {
  use_buffers(bytes);
  MPI_Sendrecv(out, bytes, MPI_BYTE, RIGHT, 0, in, bytes, MPI_BYTE, LEFT, 0, WORLD, MPI_STATUS_IGNORE);
}

/* The length is not known beforehand, as when particles leave a box. */
static void probed(void) {
  MPI_Status status;
  int count;
  use_buffers(bytes);
  MPI_Isend(out, bytes, MPI_BYTE, RIGHT, 0, WORLD, requests);
  MPI_Probe(MPI_ANY_SOURCE, 0, WORLD, &status);
  MPI_Get_count(&status, MPI_BYTE, &count);
  MPI_Recv(in, count, MPI_BYTE, status.MPI_SOURCE, 0, WORLD, MPI_STATUS_IGNORE);
  MPI_Wait(requests, MPI_STATUS_IGNORE);
}

static void any_of_many(void) {
  int index;
  for (int at = 0; at < FEW; at++) MPI_Irecv(in + at * bytes, bytes, MPI_BYTE, LEFT, at, WORLD, &requests[at]);
  for (int at = 0; at < FEW; at++) MPI_Isend(out + at * bytes, bytes, MPI_BYTE, RIGHT, at, WORLD, &requests[FEW + at]);
  for (int at = 0; at < FEW; at++) MPI_Waitany(FEW, requests, &index, MPI_STATUS_IGNORE);
  MPI_Waitall(FEW, requests + FEW, IGNORE);
}

/* Nobody knows who will write to it: synchronous sends, then a barrier that does not block. */
static void sparse_exchange(void) {
  static int tag;
  int found, sent = 0, done = 0;
  MPI_Status status;
  MPI_Issend(out, bytes, MPI_BYTE, RIGHT, tag ^= 1, WORLD, requests);
  while (!done) {
    MPI_Iprobe(MPI_ANY_SOURCE, tag, WORLD, &found, &status);
    if (found) MPI_Recv(in, bytes, MPI_BYTE, status.MPI_SOURCE, tag, WORLD, MPI_STATUS_IGNORE);
    MPI_Test(requests, sent ? &done : &found, MPI_STATUS_IGNORE);
    if (!sent && found) sent = 1, MPI_Ibarrier(WORLD, requests);
  }
}

static void idle_test(void) {
  int done;
  MPI_Test(requests, &done, MPI_STATUS_IGNORE);
}

static void idle_probe(void) {
  int found;
  MPI_Iprobe(MPI_ANY_SOURCE, 99, WORLD, &found, MPI_STATUS_IGNORE);
}

static void with_receive(int begins) {
  if (begins) MPI_Irecv(in, 1, MPI_BYTE, LEFT, 99, WORLD, requests);
  else MPI_Send(out, 1, MPI_BYTE, RIGHT, 99, WORLD), MPI_Wait(requests, MPI_STATUS_IGNORE);
}

static void free_requests(int count) {
  while (count--) MPI_Request_free(&requests[count]);
}

static void persistent_halo(void) { use_buffers(2 * bytes), MPI_Startall(4, requests), MPI_Waitall(4, requests, IGNORE); }

static void with_persistent_halo(int begins) {
  if (!begins) return free_requests(4);
  MPI_Recv_init(in, bytes, MPI_BYTE, LEFT, 0, WORLD, &requests[0]);
  MPI_Recv_init(in + bytes, bytes, MPI_BYTE, RIGHT, 1, WORLD, &requests[1]);
  MPI_Send_init(out, bytes, MPI_BYTE, RIGHT, 0, WORLD, &requests[2]);
  MPI_Send_init(out + bytes, bytes, MPI_BYTE, LEFT, 1, WORLD, &requests[3]);
}

static void partitioned(void) {
  use_buffers(bytes), MPI_Startall(2, requests);
  for (int part = 0; part < PARTITIONS; part++) MPI_Pready(part, requests[1]);
  MPI_Waitall(2, requests, IGNORE);
}

static void with_partitions(int begins) {
  if (!begins) return free_requests(2);
  MPI_Precv_init(in, PARTITIONS, bytes / PARTITIONS, MPI_BYTE, LEFT, 0, WORLD, MPI_INFO_NULL, &requests[0]);
  MPI_Psend_init(out, PARTITIONS, bytes / PARTITIONS, MPI_BYTE, RIGHT, 0, WORLD, MPI_INFO_NULL, &requests[1]);
}

static void *shift_often(void *argument) {
  int thread = argument != NULL;
  for (int round = 0; round < THREAD_ROUNDS; round++)
    MPI_Sendrecv(out + thread * bytes, bytes, MPI_BYTE, RIGHT, thread, in + thread * bytes, bytes, MPI_BYTE, LEFT, thread,
                 WORLD, MPI_STATUS_IGNORE);
  return NULL;
}

static void two_threads(void) {
  pthread_t other;
  pthread_create(&other, NULL, shift_often, &other), shift_often(NULL), pthread_join(other, NULL);
}

/* Derived types, each of BYTES in a span of up to four times that. */

static void commit_or_free(int begins) { begins ? MPI_Type_commit(&type) : MPI_Type_free(&type); }

static void with_column(int begins) {
  if (begins) MPI_Type_vector(bytes / 8, 1, 4, MPI_DOUBLE, &type);
  commit_or_free(begins);
}

static void with_face(int begins) {
  int sizes[] = {bytes / 256, 4, 32}, face[] = {bytes / 256, 1, 32}, starts[] = {0, 1, 0};
  if (begins) MPI_Type_create_subarray(3, sizes, face, starts, MPI_ORDER_C, MPI_DOUBLE, &type);
  commit_or_free(begins);
}

/* Some particles of a list, each with its place and its name but not its other fields. */
static void with_particles(int begins) {
  if (begins) {
    struct particle { double place[3], force[3]; long name; };
    MPI_Datatype fields[] = {MPI_DOUBLE, MPI_LONG}, some, one;
    MPI_Aint offsets[] = {0, offsetof(struct particle, name)};
    int lengths[] = {3, 1}, count = bytes / 32, *chosen = malloc(count * sizeof *chosen);
    for (int at = 0; at < count; at++) chosen[at] = 2 * at + (at * at / 3 & 1);
    MPI_Type_create_struct(2, lengths, offsets, fields, &some);
    MPI_Type_create_resized(some, 0, sizeof(struct particle), &one);
    MPI_Type_create_indexed_block(count, 1, chosen, one, &type);
    MPI_Type_free(&some), MPI_Type_free(&one), free(chosen);
  }
  commit_or_free(begins);
}

static void make_type(void) { MPI_Type_vector(128, 1, 4, MPI_DOUBLE, &type), commit_or_free(1), commit_or_free(0); }

static void pack(void) {
  int position = 0;
  MPI_Pack(out, 1, type, in, bytes, &position, WORLD);
}

/* Collectives. Roots go round, so that calls cannot pile up behind one another. */

static int counts[MOST_RANKS], places[MOST_RANKS], doubles[MOST_RANKS], root;
static MPI_Datatype types[MOST_RANKS];
static MPI_Op own_sum;

static void add(void *from, void *to, int *count, MPI_Datatype *of) {
  for (int at = 0; at < *count; at++) ((double *)to)[at] += ((double *)from)[at];
}

static void with_blocks(int begins) {
  if (!begins) return MPI_Op_free(&own_sum), (void)MPI_Comm_free(&comm);
  if (ranks > MOST_RANKS) MPI_Abort(WORLD, 2);
  for (int at = 0; at < ranks; at++) counts[at] = bytes, places[at] = at * bytes, doubles[at] = bytes / 8, types[at] = MPI_BYTE;
  int periodic = 1;
  MPI_Cart_create(WORLD, 1, &ranks, &periodic, 0, &comm);
  MPI_Op_create(add, 1, &own_sum);
}

#define NEXT_ROOT (root = (root + 1) % ranks)
#define BLOCK(buffer) buffer, bytes, MPI_BYTE
#define BLOCKS(buffer) buffer, counts, places, MPI_BYTE
#define SUM(op) out, in, bytes / 8, MPI_DOUBLE, op
#define COLLECTIVES(X)                                                                                   \
  X(barrier, Barrier, WORLD)                                                                             \
  X(bcast, Bcast, BLOCK(in), NEXT_ROOT, WORLD)                                                           \
  X(gather, Gather, BLOCK(out), BLOCK(in), NEXT_ROOT, WORLD)                                             \
  X(gatherv, Gatherv, BLOCK(out), BLOCKS(in), NEXT_ROOT, WORLD)                                          \
  X(scatter, Scatter, BLOCK(out), BLOCK(in), NEXT_ROOT, WORLD)                                           \
  X(scatterv, Scatterv, BLOCKS(out), BLOCK(in), NEXT_ROOT, WORLD)                                        \
  X(allgather, Allgather, BLOCK(out), BLOCK(in), WORLD)                                                  \
  X(allgatherv, Allgatherv, BLOCK(out), BLOCKS(in), WORLD)                                               \
  X(alltoall, Alltoall, BLOCK(out), BLOCK(in), WORLD)                                                    \
  X(alltoallv, Alltoallv, BLOCKS(out), BLOCKS(in), WORLD)                                                \
  X(alltoallw, Alltoallw, out, counts, places, types, in, counts, places, types, WORLD)                  \
  X(reduce, Reduce, SUM(MPI_SUM), NEXT_ROOT, WORLD)                                                      \
  X(allreduce, Allreduce, SUM(MPI_SUM), WORLD)                                                           \
  X(reduce_scatter, Reduce_scatter, out, in, doubles, MPI_DOUBLE, MPI_SUM, WORLD)                        \
  X(reduce_scatter_block, Reduce_scatter_block, SUM(MPI_SUM), WORLD)                                     \
  X(scan, Scan, SUM(MPI_SUM), WORLD)                                                                     \
  X(exscan, Exscan, SUM(MPI_SUM), WORLD)                                                                 \
  X(neighbor_allgather, Neighbor_allgather, BLOCK(out), BLOCK(in), comm)                                 \
  X(neighbor_alltoall, Neighbor_alltoall, BLOCK(out), BLOCK(in), comm)

#define ROUNDS(name, Name, ...)                                                                          \
  static void name(void) { MPI_##Name(__VA_ARGS__); }                                                    \
  static void i##name(void) { MPI_I##name(__VA_ARGS__, requests), MPI_Wait(requests, MPI_STATUS_IGNORE); }
#define ROWS(name, ...) {#name, name, 1, 0, with_blocks}, {"i" #name, i##name, 1, 0, with_blocks},
COLLECTIVES(ROUNDS)

static void own_allreduce(void) { MPI_Allreduce(SUM(own_sum), WORLD); }
static void transpose(void) { use_buffers((size_t)bytes * ranks), alltoall(); }
static void duplicate(void) { MPI_Comm_dup(WORLD, &comm), MPI_Comm_free(&comm); }

/* One-sided calls. Each even rank works on the next, unless the epoch is collective. */

static MPI_Win window;
static MPI_Group left, right;
static MPI_Aint place;
static char *exposed;

static void with_allocated(int begins) {
  place = 0;
  if (begins) MPI_Win_allocate(bytes, 1, MPI_INFO_NULL, WORLD, &exposed, &window), memset(exposed, 0, bytes);
  else MPI_Win_free(&window);
}

static void with_created(int begins) {
  place = 0;
  if (begins) MPI_Win_create(exposed = calloc(1, bytes), bytes, 1, MPI_INFO_NULL, WORLD, &window);
  else MPI_Win_free(&window), free(exposed);
}

static void with_dynamic(int begins) {
  if (!begins) return MPI_Barrier(WORLD), MPI_Win_detach(window, exposed), MPI_Win_free(&window), free(exposed);
  MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &window);
  MPI_Win_attach(window, exposed = calloc(1, bytes), bytes);
  MPI_Get_address(exposed, &place);
  MPI_Sendrecv_replace(&place, 1, MPI_AINT, LEFT, 0, RIGHT, 0, WORLD, MPI_STATUS_IGNORE);
}

static void with_shared(int begins) {
  if (!begins) return MPI_Win_free(&window), (void)MPI_Comm_free(&comm);
  MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &comm);
  MPI_Win_allocate_shared(bytes, 1, MPI_INFO_NULL, comm, &exposed, &window);
}

static void with_groups(int begins) {
  with_allocated(begins);
  if (!begins) return MPI_Group_free(&left), (void)MPI_Group_free(&right);
  MPI_Group all;
  int neighbours[] = {LEFT, RIGHT};
  MPI_Comm_group(WORLD, &all);
  MPI_Group_incl(all, 1, &neighbours[0], &left), MPI_Group_incl(all, 1, &neighbours[1], &right);
  MPI_Group_free(&all);
}

#define LOCKED(with)                                                                                     \
  static void with##_locked(int begins) {                                                                \
    if (begins) with(1), MPI_Barrier(WORLD), MPI_Win_lock_all(0, window);                                \
    else MPI_Win_unlock_all(window), with(0);                                                            \
  }
LOCKED(with_allocated) LOCKED(with_created) LOCKED(with_dynamic) LOCKED(with_shared)

#define THERE RIGHT, place, bytes, MPI_BYTE, window
#define FLUSHED(name, access)                                                                            \
  static void name(void) {                                                                               \
    if (rank % 2 == 0) access, MPI_Win_flush(RIGHT, window);                                             \
  }
FLUSHED(put, MPI_Put(BLOCK(out), THERE))
FLUSHED(get, MPI_Get(BLOCK(in), THERE))
FLUSHED(accumulate, MPI_Accumulate(out, bytes / 8, MPI_DOUBLE, RIGHT, place, bytes / 8, MPI_DOUBLE, MPI_SUM, window))
FLUSHED(fetch_and_add, MPI_Fetch_and_op(out, in, MPI_UINT64_T, RIGHT, place, MPI_SUM, window))
FLUSHED(compare_and_swap, MPI_Compare_and_swap(out, out, in, MPI_UINT64_T, RIGHT, place, window))

static void locked_put(void) {
  if (rank % 2 == 0) MPI_Win_lock(MPI_LOCK_EXCLUSIVE, RIGHT, 0, window), MPI_Put(BLOCK(out), THERE), MPI_Win_unlock(RIGHT, window);
}

static void fenced_put(void) { MPI_Win_fence(0, window), MPI_Put(BLOCK(out), THERE), MPI_Win_fence(0, window); }

static void posted_put(void) {
  MPI_Win_post(left, 0, window), MPI_Win_start(right, 0, window);
  MPI_Put(BLOCK(out), THERE);
  MPI_Win_complete(window), MPI_Win_wait(window);
}

static void shared_store(void) { memset(exposed, 1, bytes), MPI_Win_sync(window), MPI_Barrier(comm), MPI_Win_sync(window); }

static const struct kind KINDS[] = {
    {"halo", halo, 1, 2},
    {"polled_halo", polled_halo, 1, 2},
    {"persistent_halo", persistent_halo, 1, 2, with_persistent_halo},
    {"overlap", overlap, 1, 2},
    {"columns", typed_halo, 1, 8, with_column},
    {"faces", typed_halo, 1, 8, with_face},
    {"particles", typed_halo, 1, 8, with_particles},
    {"shift", shift, 1, 1},
    {"probed", probed, 1, 1},
    {"any_of_many", any_of_many, FEW, FEW},
    {"sparse_exchange", sparse_exchange, 1, 1},
    {"partitioned", partitioned, 1, 1, with_partitions},
    {"two_threads", two_threads, THREAD_ROUNDS, 2},
    {"idle_test", idle_test, 1, 1, with_receive},
    {"idle_probe", idle_probe, 1, 1},
    {"make_type", make_type, 1, 1},
    {"pack", pack, 1, 4, with_column},
    COLLECTIVES(ROWS)
    {"own_allreduce", own_allreduce, 1, 1, with_blocks},
    {"transpose", transpose, 1, 0},
    {"duplicate", duplicate, 1, 1},
    {"locked_put", locked_put, 1, 1, with_allocated},
    {"fenced_put", fenced_put, 1, 1, with_allocated},
    {"posted_put", posted_put, 1, 1, with_groups},
    {"accumulate", accumulate, 1, 1, with_allocated_locked},
    {"fetch_and_add", fetch_and_add, 1, 1, with_allocated_locked},
    {"compare_and_swap", compare_and_swap, 1, 1, with_allocated_locked},
    {"created_get", get, 1, 1, with_created_locked},
    {"created_put", put, 1, 1, with_created_locked},
    {"created_add", fetch_and_add, 1, 1, with_created_locked},
    {"dynamic_put", put, 1, 1, with_dynamic_locked},
    {"shared_store", shared_store, 1, 1, with_shared_locked},
};

int main(int argc, char **argv) { return time_rows(argc, argv, KINDS, sizeof KINDS / sizeof *KINDS); }
