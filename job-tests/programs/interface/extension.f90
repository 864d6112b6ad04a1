! A library that Python loads after mpi4py.
integer function count_ranks() bind(c)
  use mpi
  integer :: total, ierror
  total = 1
  call MPI_Allreduce(MPI_IN_PLACE, total, 1, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, ierror)
  count_ranks = total
end function
