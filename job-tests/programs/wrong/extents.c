/* Buffers that reach outside their variables, or that have another type. For 2 ranks. */
#include "cases.h"
#include <complex.h>
#include <stdlib.h>

static int plenty[256], global[6];

/* Rank 0 sends, and rank 1 takes any bytes. */
static void pass(const void *data, int count, MPI_Datatype type) {
  if (rank == 0) MPI_Send(data, count, type, 1, 0, WORLD);
  else MPI_Recv(plenty, sizeof plenty, MPI_BYTE, 0, 0, WORLD, IGNORE);
}

static MPI_Datatype committed(MPI_Datatype type) { return MPI_Type_commit(&type), type; }

static void global_array_too_short(void) { pass(global, 6 + wrong, MPI_INT); }

static void local_array_too_short(void) {
  short row[5] = {0};
  pass(row + 1, 4 + wrong, MPI_SHORT);
}

static void scalar_taken_for_an_array(void) {
  double value = 0;
  MPI_Bcast(&value, 1 + wrong, MPI_DOUBLE, 0, WORLD);
}

static void array_of_variable_length_too_short(void) {
  int all[ranks - wrong];
  MPI_Allgather(&rank, 1, MPI_INT, all, 1, MPI_INT, WORLD);
}

/* The allocator's own rounding would hide this. */
static void heap_block_one_byte_short(void) {
  char *text = calloc(9, 1);
  pass(text, 9 + wrong, MPI_CHAR);
  free(text);
}

static void block_shrunk_by_realloc(void) {
  int *row = realloc(calloc(64, sizeof *row), (wrong ? 60 : 128) * sizeof *row);
  MPI_Bcast(row, 64, MPI_INT, 0, WORLD);
  free(row);
}

static void memory_from_mpi_too_short(void) {
  int *row;
  MPI_Alloc_mem(wrong ? 8 : 8 * sizeof *row, MPI_INFO_NULL, &row);
  MPI_Bcast(row, 8, MPI_INT, 0, WORLD);
  MPI_Free_mem(row);
}

static void receive_has_less_room_than_it_says(void) {
  int *room = malloc(4 * sizeof *room);
  MPI_Request request;
  MPI_Irecv(room, wrong ? 4 * sizeof *room : 4, MPI_INT, 1 - rank, 0, WORLD, &request);
  MPI_Send(plenty, 4, MPI_INT, 1 - rank, 0, WORLD);
  MPI_Wait(&request, IGNORE);
  free(room);
}

/* Only the root's buffer counts, and nothing goes to or from MPI_PROC_NULL. */
static void gather_into_room_for_one(void) {
  int one, two[2], edge = MPI_PROC_NULL;
  MPI_Sendrecv(two + 2, 9, MPI_INT, edge, 0, &one, 9, MPI_INT, edge, 0, WORLD, IGNORE);
  MPI_Gather(&rank, 1, MPI_INT, rank == 0 && !wrong ? two : &one, 1, MPI_INT, 0, WORLD);
}

static void last_block_lies_past_the_array(void) {
  int all[4], counts[2] = {4 - !wrong, 1}, starts[2] = {0, counts[0]};
  MPI_Allgatherv(plenty, counts[rank], MPI_INT, all, counts, starts, MPI_INT, WORLD);
}

static void column_has_a_row_too_many(void) {
  double grid[3][4] = {{0}};
  MPI_Datatype column;
  MPI_Type_vector(3 + wrong, 1, 4, MPI_DOUBLE, &column);
  pass(&grid[0][3], 1, committed(column));
  MPI_Type_free(&column);
}

/* One datatype may join separate variables, whether they are neighbours or not. */
static void member_of_a_struct_type_too_long(void) {
  int first = 0, second = 0, lengths[3] = {1, 1, 2 + wrong};
  double *far = calloc(2, sizeof *far);
  MPI_Aint places[3];
  MPI_Datatype types[3] = {MPI_INT, MPI_INT, MPI_DOUBLE}, all;
  MPI_Get_address(&first, &places[0]);
  MPI_Get_address(&second, &places[1]);
  MPI_Get_address(far, &places[2]);
  MPI_Type_create_struct(3, lengths, places, types, &all);
  pass(MPI_BOTTOM, 1, committed(all));
  MPI_Type_free(&all);
  free(far);
}

static void packed_buffer_smaller_than_said(void) {
  char packed[8];
  int position = 0;
  MPI_Pack(plenty, 2 + wrong, MPI_INT, packed, 100, &position, WORLD);
}

static void more_requests_than_the_array_has(void) {
  MPI_Request requests[2] = {MPI_REQUEST_NULL, MPI_REQUEST_NULL};
  MPI_Waitall(2 + wrong, requests, MPI_STATUSES_IGNORE);
}

static void window_larger_than_its_memory(void) {
  int *memory = malloc(10 * sizeof *memory);
  MPI_Win window;
  MPI_Win_create(wrong ? (void *)&memory : memory, 40, 4, MPI_INFO_NULL, WORLD, &window);
  MPI_Win_free(&window);
  free(memory);
}

static void get_into_too_little(void) {
  int got[2];
  MPI_Win window;
  MPI_Win_create(plenty, sizeof plenty, 4, MPI_INFO_NULL, WORLD, &window);
  MPI_Win_fence(0, window);
  MPI_Get(got, 2 + wrong, MPI_INT, 1 - rank, 0, 2 + wrong, MPI_INT, window);
  MPI_Win_fence(0, window);
  MPI_Win_free(&window);
}

static void window_memory_freed_first(void) {
  int *memory = malloc(40);
  MPI_Win window;
  MPI_Win_create(memory + 2, 8, 4, MPI_INFO_NULL, WORLD, &window);
  if (wrong) free(memory);
  MPI_Win_free(&window);
  if (!wrong) free(memory);
}

__attribute__((noinline)) static void expose(int *given, MPI_Win *window) {
  int own[4];
  MPI_Win_create(wrong ? own : given, sizeof own, 4, MPI_INFO_NULL, WORLD, window);
}

static void window_outlives_its_function(void) {
  int lasting[4];
  MPI_Win window;
  expose(lasting, &window);
  MPI_Win_fence(0, window);
  MPI_Win_free(&window);
}

static void floats_sent_as_ints(void) {
  float values[4] = {0};
  pass(values, 4, wrong ? MPI_INT : MPI_FLOAT);
}

static void long_reduced_as_an_int(void) {
  static long total;
  MPI_Allreduce(MPI_IN_PLACE, &total, 1, wrong ? MPI_INT : MPI_LONG_LONG, MPI_SUM, WORLD);
}

static void address_of_the_pointer_sent(void) {
  double *values = calloc(1, sizeof *values);
  pass(wrong ? (void *)&values : values, 1, MPI_DOUBLE);
  free(values);
}

static void members_described_in_another_order(void) {
  struct { int id; float mass; } parts[2] = {{0}};
  int lengths[2] = {1, 1};
  MPI_Aint places[2] = {0, 4};
  MPI_Datatype types[2] = {wrong ? MPI_FLOAT : MPI_INT, wrong ? MPI_INT : MPI_FLOAT}, part;
  MPI_Type_create_struct(2, lengths, places, types, &part);
  pass(parts, 2, committed(part));
  MPI_Type_free(&part);
}

/* All but the last are ways of a right program. */
static void count_runs_into_another_member(void) {
  struct { double x, y, z; long id; } point = {0};
  union { int whole; float real; } either = {0};
  _Alignas(8) char raw[16] = {0};
  double complex wave[2] = {0};
  enum { RED, GREEN } colour = RED;
  pass(&point, sizeof point, MPI_BYTE);
  pass(&point, sizeof point, MPI_CHAR);
  pass(&either, 1, MPI_FLOAT);
  pass(raw, 2, MPI_DOUBLE);
  pass(wave, 4, MPI_DOUBLE);
  pass(&colour, 1, MPI_INT);
  pass(&point.x, 3 + wrong, MPI_DOUBLE);
}

int main(int argc, char **argv) {
  static const struct test_case cases[] = {
      CASE(global_array_too_short), CASE(local_array_too_short), CASE(scalar_taken_for_an_array),
      CASE(array_of_variable_length_too_short), CASE(heap_block_one_byte_short),
      CASE(block_shrunk_by_realloc), CASE(memory_from_mpi_too_short),
      CASE(receive_has_less_room_than_it_says), CASE(gather_into_room_for_one),
      CASE(last_block_lies_past_the_array), CASE(column_has_a_row_too_many),
      CASE(member_of_a_struct_type_too_long), CASE(packed_buffer_smaller_than_said),
      CASE(more_requests_than_the_array_has), CASE(window_larger_than_its_memory),
      CASE(get_into_too_little), CASE(window_memory_freed_first),
      CASE(window_outlives_its_function), CASE(floats_sent_as_ints), CASE(long_reduced_as_an_int),
      CASE(address_of_the_pointer_sent), CASE(members_described_in_another_order),
      CASE(count_runs_into_another_member), {0}};
  return run_case(argc, argv, cases);
}
