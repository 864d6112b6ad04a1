/* Buffers of messages and collectives that are touched too soon. For 2 ranks. */
#include "cases.h"
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

static MPI_Request request;
static int outgoing[4096];
/* A load that is stored here is not optimised away. */
static volatile int sink;

static void receive(void *buffer, int count, MPI_Datatype type) {
  MPI_Irecv(buffer, count, type, 1 - rank, 0, WORLD, &request);
}

static void send_and_wait(int count, MPI_Datatype type) {
  MPI_Send(outgoing, count, type, 1 - rank, 0, WORLD);
  MPI_Wait(&request, IGNORE);
}

static void receive_on_the_stack_is_read(void) {
  int words[3] = {0};
  receive(words, 2, MPI_INT);
  sink = words[2 - wrong];
  send_and_wait(2, MPI_INT);
}

static void receive_in_a_global_is_written(void) {
  static volatile char bytes[8];
  receive((char *)bytes + 1, 6, MPI_CHAR);
  bytes[wrong] = bytes[7];
  send_and_wait(6, MPI_BYTE);
}

static void long_receive_is_cleared(void) {
  int *words = malloc(2 * sizeof outgoing);
  receive(words + 4096, 4096, MPI_INT);
  memset(words, 0, sizeof outgoing + wrong);
  send_and_wait(4096, MPI_INT);
  free(words);
}

static void receive_is_copied(void) {
  char bytes[200] = {0}, copy[200];
  receive(bytes + 100, 100, MPI_CHAR);
  memcpy(copy, bytes, 100 + wrong);
  sink = copy[0];
  send_and_wait(100, MPI_BYTE);
}

/* The twin's string ends just before the buffer, and vector loads go past its end. */
static void receive_is_measured(void) {
  _Alignas(64) static char text[256] = "short";
  receive(text + 6, 200, MPI_CHAR);
  sink = strlen(text + 6 * wrong) + (strchr(text, 'x') != NULL) + strcmp(text, "shore") + strspn(text, "horst");
  send_and_wait(200, MPI_BYTE);
}

static void column_is_read(void) {
  int grid[4][4] = {{0}};
  MPI_Datatype column;
  MPI_Type_vector(4, 1, 4, MPI_INT, &column);
  MPI_Type_commit(&column);
  receive(&grid[0][3], 1, column);
  for (int row = 0; row < 4; row++)
    for (int at = 0; at < 3 + wrong; at++) sink = grid[row][at];
  send_and_wait(4, MPI_INT);
  MPI_Type_free(&column);
}

static void send_is_changed_and_changed_back(void) {
  volatile int word = 1;
  int answer;
  MPI_Isend((int *)&word, 1, MPI_INT, 1 - rank, 0, WORLD, &request);
  if (wrong) word = 2, word = 1;
  sink = word;
  MPI_Recv(&answer, 1, MPI_INT, 1 - rank, 0, WORLD, IGNORE);
  MPI_Wait(&request, IGNORE);
}

static void persistent_receive_is_read(void) {
  int word = 0;
  MPI_Recv_init(&word, 1, MPI_INT, 1 - rank, 0, WORLD, &request);
  for (int round = 0; round < 2; round++) {
    sink = word;
    MPI_Start(&request);
    if (wrong && round == 1) sink = word;
    send_and_wait(1, MPI_INT);
  }
  MPI_Request_free(&request);
}

static void matched_receive_is_read(void) {
  MPI_Message message;
  int word = 0;
  if (rank == 1) return (void)MPI_Send(outgoing, 1, MPI_INT, 0, 0, WORLD);
  MPI_Mprobe(1, 0, WORLD, &message, IGNORE);
  MPI_Imrecv(&word, 1, MPI_INT, &message, &request);
  if (!wrong) MPI_Wait(&request, IGNORE);
  sink = word;
  MPI_Wait(&request, IGNORE);
}

static void broadcast_is_read_off_the_root(void) {
  int word = 0;
  MPI_Ibcast(&word, 1, MPI_INT, 0, WORLD, &request);
  if (rank == wrong) sink = word;
  MPI_Wait(&request, IGNORE);
}

static void persistent_sum_is_read(void) {
  int words[2] = {1, 0};
  MPI_Allreduce_init(&words[0], &words[1], 1, MPI_INT, MPI_SUM, WORLD, MPI_INFO_NULL, &request);
  MPI_Start(&request);
  sink = words[wrong];
  MPI_Wait(&request, IGNORE);
  MPI_Request_free(&request);
}

/* The block of a neighbour that does not exist stays the program's. */
static void neighbours_block_is_read(void) {
  MPI_Comm line;
  int blocks[2] = {0};
  MPI_Cart_create(WORLD, 1, &ranks, (int[]){0}, 0, &line);
  MPI_Ineighbor_alltoall(outgoing, 1, MPI_INT, blocks, 1, MPI_INT, line, &request);
  sink = blocks[wrong ? 1 - rank : rank];
  MPI_Wait(&request, IGNORE);
  MPI_Comm_free(&line);
}

static void other_partition_is_read(void) {
  int words[2] = {0}, has_arrived = 0;
  if (rank == 0) MPI_Precv_init(words, 2, 1, MPI_INT, 1, 0, WORLD, MPI_INFO_NULL, &request);
  if (rank == 1) MPI_Psend_init(words, 2, 1, MPI_INT, 0, 0, WORLD, MPI_INFO_NULL, &request);
  MPI_Start(&request);
  if (rank == 1) {
    MPI_Pready(0, request);
    words[1] = 5;
  }
  while (rank == 0 && !has_arrived) MPI_Parrived(request, 0, &has_arrived);
  if (rank == 0) sink = words[wrong];
  MPI_Barrier(WORLD);
  if (rank == 1) MPI_Pready(1, request);
  MPI_Wait(&request, IGNORE);
  MPI_Request_free(&request);
}

static void note_signal(int number) { sink = number; }

/* The kernel reads and writes the buffer's page, and a handler runs. The watch outlasts them. */
static void receive_is_read_after_system_calls(void) {
  struct { int word, ends[2]; char text[4]; } near = {0, {0}, "abc"};
  signal(SIGUSR1, note_signal);
  receive(&near.word, 1, MPI_INT);
  if (pipe(near.ends) || write(near.ends[1], near.text, 2) != 2 || read(near.ends[0], near.text + 2, 2) != 2) abort();
  raise(SIGUSR1);
  if (near.text[3] != 'b' || sink != SIGUSR1) abort();
  if (wrong) sink = near.word;
  send_and_wait(1, MPI_INT);
}

/* Each turn of the loop would trap, so the watch gives up on it, and is back after the next call. */
static void receive_is_read_after_a_long_loop(void) {
  volatile int words[2] = {0};
  int is_there;
  receive((int *)words, 1, MPI_INT);
  for (int turn = 0; turn < 1000000; turn++) words[1]++;
  MPI_Iprobe(1 - rank, 1, WORLD, &is_there, IGNORE);
  sink = words[!wrong];
  send_and_wait(1, MPI_INT);
}

int main(int argc, char **argv) {
  static const struct test_case cases[] = {
      CASE(receive_on_the_stack_is_read), CASE(receive_in_a_global_is_written),
      CASE(long_receive_is_cleared), CASE(receive_is_copied), CASE(receive_is_measured),
      CASE(column_is_read), CASE(send_is_changed_and_changed_back),
      CASE(persistent_receive_is_read), CASE(matched_receive_is_read),
      CASE(broadcast_is_read_off_the_root), CASE(persistent_sum_is_read),
      CASE(neighbours_block_is_read), CASE(other_partition_is_read),
      CASE(receive_is_read_after_system_calls), CASE(receive_is_read_after_a_long_loop), {0}};
  return run_case(argc, argv, cases);
}
