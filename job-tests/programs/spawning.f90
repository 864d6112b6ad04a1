! Spawns itself twice with Fortran's arrays of strings. Each child prints its arguments.
program spawning
  use mpi_f08
  implicit none
  type(MPI_Comm) :: parent, children
  character(len=1000) :: commands(2)
  character(len=9) :: lists(2, 3), first, second
  integer :: codes(2)

  call MPI_Init()
  call MPI_Comm_get_parent(parent)
  if (parent /= MPI_COMM_NULL) then
    call get_command_argument(1, first)
    call get_command_argument(2, second)
    print '(i0, 5a)', command_argument_count(), ' [', trim(first), '] [', trim(second), ']'
  else
    call get_command_argument(0, commands(1))
    commands(2) = commands(1)
    lists(1, :) = [character(len=9) :: ' a b ', 'c', ' ']
    lists(2, :) = [character(len=9) :: 'd', ' ', 'ignored']
    call MPI_Comm_spawn_multiple(2, commands, lists, [1, 1], [MPI_INFO_NULL, MPI_INFO_NULL], 0, &
                                 MPI_COMM_WORLD, children, codes)
    if (any(codes /= MPI_SUCCESS)) error stop
    call MPI_Comm_spawn(commands(1), MPI_ARGV_NULL, 1, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &
                        children, MPI_ERRCODES_IGNORE)
  end if
  call MPI_Finalize()
end program
