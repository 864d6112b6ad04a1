! Says how many ranks there are, and which library it runs on.
program hello
  use mpi
  implicit none
  integer :: ranks, length, error
  character(len=MPI_MAX_LIBRARY_VERSION_STRING) :: library
  call MPI_Init(error)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks, error)
  call MPI_Get_library_version(library, length, error)
  print '(i0, 2a)', ranks, ' ranks on ', library(1:length)
  call MPI_Finalize(error)
end program
