! A rank that waits for itself, in a module's procedure.
module halo
  use mpi
contains
  subroutine swap_ends()
    integer :: value, error
    call MPI_Recv(value, 1, MPI_INTEGER, 0, 0, MPI_COMM_SELF, MPI_STATUS_IGNORE, error)
  end subroutine
end module

program names
  use halo
  integer :: error
  call MPI_Init(error)
  call swap_ends()
  call MPI_Finalize(error)
end program
