! Each binding sends once, and again by the name that no tool may see. An argument makes it hang.
program profiled
  use mpi_f08
  implicit none
  type(MPI_Request) :: requests(1)
  integer :: index, value
  call MPI_Init()
  call MPI_Pcontrol(2)
  call with_header()
  call with_module()
  call MPI_Irecv(value, 1, MPI_INTEGER, 0, 0, MPI_COMM_WORLD, requests(1))
  if (command_argument_count() == 0) call MPI_Send(1, 1, MPI_INTEGER, 0, 0, MPI_COMM_WORLD)
  call PMPI_Send(1, 1, MPI_INTEGER, MPI_PROC_NULL, 0, MPI_COMM_WORLD)
  call MPI_Waitany(1, requests, index, MPI_STATUS_IGNORE) ! hangs
  call MPI_Finalize()
end program

subroutine with_header()
  implicit none
  include 'mpif.h'
  integer :: requests(1), index, value, ierror
  call MPI_Irecv(value, 1, MPI_INTEGER, 0, 0, MPI_COMM_WORLD, requests(1), ierror)
  call MPI_Send(1, 1, MPI_INTEGER, 0, 0, MPI_COMM_WORLD, ierror)
  call PMPI_Send(1, 1, MPI_INTEGER, MPI_PROC_NULL, 0, MPI_COMM_WORLD, ierror)
  call MPI_Waitany(1, requests, index, MPI_STATUS_IGNORE, ierror)
end subroutine

subroutine with_module()
  use mpi
  implicit none
  integer :: requests(1), index, value, ierror
  call MPI_Irecv(value, 1, MPI_INTEGER, 0, 0, MPI_COMM_WORLD, requests(1), ierror)
  call MPI_Send(1, 1, MPI_INTEGER, 0, 0, MPI_COMM_WORLD, ierror)
  call PMPI_Send(1, 1, MPI_INTEGER, MPI_PROC_NULL, 0, MPI_COMM_WORLD, ierror)
  call MPI_Waitany(1, requests, index, MPI_STATUS_IGNORE, ierror)
end subroutine
