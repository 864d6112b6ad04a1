/* Each rank writes its column of a table into one file, and reads it back. */
#include <mpi.h>
#include <stdio.h>

enum { ROWS = 1000 };

int main(int argc, char **argv) {
  int rank, ranks, column[ROWS], wrong = 0;
  MPI_Datatype mine;
  MPI_File file;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  MPI_Type_vector(ROWS, 1, ranks, MPI_INT, &mine);
  MPI_Type_commit(&mine);
  for (int row = 0; row < ROWS; row++) column[row] = row * ranks + rank;

  /* Without this, errors on files return, and each call's code must be looked at. */
  MPI_File_set_errhandler(MPI_FILE_NULL, MPI_ERRORS_ARE_FATAL);
  MPI_File_open(MPI_COMM_WORLD, argc > 1 ? argv[1] : "table.dat", MPI_MODE_CREATE | MPI_MODE_RDWR,
                MPI_INFO_NULL, &file);
  MPI_File_set_view(file, rank * sizeof(int), MPI_INT, mine, "native", MPI_INFO_NULL);
  MPI_File_write_all(file, column, ROWS, MPI_INT, MPI_STATUS_IGNORE);
  MPI_File_read_at_all(file, 0, column, ROWS, MPI_INT, MPI_STATUS_IGNORE);
  MPI_File_close(&file);

  for (int row = 0; row < ROWS; row++) wrong |= column[row] != row * ranks + rank;
  if (rank == 0 && !wrong) printf("wrote %d columns\n", ranks);
  MPI_Type_free(&mine);
  MPI_Finalize();
  return wrong;
}
