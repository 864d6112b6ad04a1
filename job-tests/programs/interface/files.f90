! A file's handle is a pointer in C, and its callbacks are Fortran's own.
module file_callbacks
  use mpi_f08
  implicit none
  type(MPI_File) :: failed = MPI_FILE_NULL
contains
  subroutine note_error(file, error_code)
    type(MPI_File) :: file
    integer :: error_code
    if (error_code /= MPI_SUCCESS) failed = file
  end subroutine

  subroutine given_extent(datatype, extent, extra_state, ierror)
    type(MPI_Datatype) :: datatype
    integer(kind=MPI_ADDRESS_KIND) :: extent, extra_state
    integer :: ierror
    extent = extra_state
    ierror = merge(MPI_SUCCESS, MPI_ERR_TYPE, datatype == MPI_INTEGER)
  end subroutine
end module

program files
  use file_callbacks
  implicit none
  type(MPI_File) :: file
  type(MPI_Errhandler) :: handler
  type(MPI_Datatype) :: etype, filetype
  type(MPI_Request) :: request
  integer, asynchronous :: written(3, 4), again(2, 4)
  integer :: rank, i
  integer(kind=MPI_OFFSET_KIND) :: at
  character(len=MPI_MAX_DATAREP_STRING) :: representation
  character(len=4096) :: path

  call MPI_Init()
  call MPI_Comm_rank(MPI_COMM_WORLD, rank)
  call get_command_argument(1, path)
  call MPI_File_set_errhandler(MPI_FILE_NULL, MPI_ERRORS_ARE_FATAL)
  call MPI_Register_datarep('plain', MPI_CONVERSION_FN_NULL, MPI_CONVERSION_FN_NULL, given_extent, 4_8)
  call MPI_File_open(MPI_COMM_WORLD, path, MPI_MODE_CREATE + MPI_MODE_RDWR, MPI_INFO_NULL, file)
  call MPI_File_set_view(file, 16_8 * rank, MPI_INTEGER, MPI_INTEGER, 'plain', MPI_INFO_NULL)
  call MPI_File_get_view(file, at, etype, filetype, representation)
  if (at /= 16 * rank .or. representation /= 'plain') error stop 'the view'

  written = reshape([(100 * rank + i, i = 1, 12)], shape(written))
  again = 0
  call MPI_File_write_all_begin(file, written(2, :), 4, MPI_INTEGER)
  call MPI_File_write_all_end(file, written(2, :), MPI_STATUS_IGNORE)
  call MPI_File_iread_at(file, 0_8, again(1, :), 4_MPI_COUNT_KIND, MPI_INTEGER, request)
  call MPI_Wait(request, MPI_STATUS_IGNORE)
  if (any(again(1, :) /= written(2, :)) .or. any(again(2, :) /= 0)) error stop 'array sections'

  call MPI_File_create_errhandler(note_error, handler)
  call MPI_File_set_errhandler(file, handler)
  call MPI_File_read(file, again(1, :), 5, MPI_INTEGER, MPI_STATUS_IGNORE)
  if (failed /= file) error stop 'the error handler'

  call MPI_File_close(file)
  if (file /= MPI_FILE_NULL) error stop 'a closed file'
  call MPI_Finalize()
  if (rank == 0) print '(a)', 'ok'
end program
