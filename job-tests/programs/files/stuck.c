/* Rank 0 opens a named pipe for writing, which the kernel holds up until the pipe has a reader. */
#include "../interface/check.h"

int main(int argc, char **argv) {
  MPI_File file;
  MPI_Init(&argc, &argv);
  CHECK(!MPI_File_open(WORLD, "pipe", MPI_MODE_WRONLY, MPI_INFO_NULL, &file));
  CHECK(!MPI_File_close(&file));
  return finish();
}
