/* Sends one message of more than 4 GiB from rank 0 to rank 1. To need little memory, each buffer
 * is one small file mapped over and over, but for its end, which is memory of its own. */
#define _GNU_SOURCE
#include "check.h"
#include <sys/mman.h>
#include <unistd.h>

static const MPI_Count PIECE = 4 << 20, REPEATED = 1L << 32, SIZE = (1L << 32) + (4 << 20) - 3;

static unsigned char *map_buffer(void) {
  int file = memfd_create("piece", 0), rights = PROT_READ | PROT_WRITE;
  unsigned char *start = mmap(0, SIZE, rights, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  CHECK(start != MAP_FAILED && ftruncate(file, PIECE) == 0);
  for (MPI_Count at = 0; at < REPEATED; at += PIECE)
    CHECK(mmap(start + at, PIECE, rights, MAP_SHARED | MAP_FIXED, file, 0) != MAP_FAILED);
  return start;
}

int main(int argc, char **argv) {
  int rank;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(WORLD, &rank);
  unsigned char *first = map_buffer(), *end = first + REPEATED;
  if (rank == 0) {
    for (int at = 0; at < PIECE; at++) first[at] = at % 251, end[at] = at % 241 + 1;
    MPI_Send_c(first, SIZE, MPI_BYTE, 1, 0, WORLD);
  } else {
    MPI_Status status;
    MPI_Count count;
    MPI_Recv_c(first, REPEATED + PIECE, MPI_BYTE, 0, 0, WORLD, &status);
    MPI_Get_count_c(&status, MPI_BYTE, &count);
    CHECK(count == SIZE && count_of(&status, MPI_BYTE) == MPI_UNDEFINED);
    for (int at = 0; at < PIECE; at++)
      CHECK(first[at] == at % 251 && end[at] == (REPEATED + at < SIZE ? at % 241 + 1 : 0));
  }
  return finish();
}
