! Fortran's arrays that are too short or of another type. Usage: arrays CASE wrong|right
module work
  implicit none
  real :: shared(-2:2)
end module

program arrays
  use mpi_f08
  use work
  implicit none
  character(40) :: name, twin
  integer :: more

  call get_command_argument(1, name)
  call get_command_argument(2, twin)
  more = merge(1, 0, twin == 'wrong')
  call MPI_Init()
  select case (name)
  case ('module_array_too_short')
    call MPI_Bcast(shared, 5 + more, MPI_REAL, 0, MPI_COMM_WORLD)
  case ('local_array_too_short')
    call local(6 + more, MPI_INTEGER)
  case ('integers_sent_as_reals')
    call local(6, merge(MPI_REAL, MPI_INTEGER, more > 0))
  case ('allocatable_too_short')
    call allocated(4 + more, MPI_DOUBLE_PRECISION)
  case ('doubles_sent_as_reals')
    call allocated(4, merge(MPI_REAL, MPI_DOUBLE_PRECISION, more > 0))
  case default
    error stop 'no such case'
  end select
  call MPI_Finalize()

contains

  subroutine local(count, type)
    integer, intent(in) :: count
    type(MPI_Datatype), intent(in) :: type
    integer :: grid(2, 3)
    grid = 0
    call MPI_Bcast(grid, count, type, 0, MPI_COMM_WORLD)
    call MPI_Bcast(grid(1, :), 3, MPI_INTEGER, 0, MPI_COMM_WORLD)
  end subroutine

  subroutine allocated(count, type)
    integer, intent(in) :: count
    type(MPI_Datatype), intent(in) :: type
    double precision, allocatable :: field(:)
    allocate (field(4), source=0d0)
    call MPI_Bcast(field, count, type, 0, MPI_COMM_WORLD)
  end subroutine
end program
