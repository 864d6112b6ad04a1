! A file's handle is an integer here, and an offset has eight bytes.
program columns
  use mpi
  implicit none
  integer :: rank, ranks, file, column, error, class, count, status(MPI_STATUS_SIZE), out(4), back(4)
  integer(kind=MPI_OFFSET_KIND) :: displacement, size

  call MPI_Init(error)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks, error)
  call MPI_File_open(MPI_COMM_WORLD, ' none ', MPI_MODE_RDONLY, MPI_INFO_NULL, file, error)
  call MPI_Error_class(error, class, count)
  if (class /= MPI_ERR_NO_SUCH_FILE .or. file /= MPI_FILE_NULL) error stop 'open'
  call MPI_File_open(MPI_COMM_WORLD, 'columns  ', MPI_MODE_CREATE + MPI_MODE_RDWR, MPI_INFO_NULL, file, error)
  call MPI_Type_vector(4, 1, ranks, MPI_INTEGER, column, error)
  call MPI_Type_commit(column, error)
  displacement = 4 * rank
  call MPI_File_set_view(file, displacement, MPI_INTEGER, column, 'native', MPI_INFO_NULL, error)
  out = [0, 1, 2, 3] * ranks + rank
  call MPI_File_write_all(file, out, 4, MPI_INTEGER, MPI_STATUS_IGNORE, error)
  call MPI_File_read_at_all(file, 0_MPI_OFFSET_KIND, back, 4, MPI_INTEGER, status, error)
  call MPI_Get_count(status, MPI_INTEGER, count, error)
  call MPI_File_get_size(file, size, error)
  if (count /= 4 .or. any(back /= out) .or. size /= 16 * ranks) error stop 'read'
  call MPI_File_close(file, error)
  if (file /= MPI_FILE_NULL) error stop 'close'
  call MPI_Finalize(error)
  if (rank == 0) print '(a)', 'ok'
end program
