! Calls Open MPI's Fortran libraries as its mpif.h and mpi_f08 would, with its values written out,
! so that none of its files is needed. Needs two ranks.
module values
  implicit none
  integer, parameter :: world = 0, comm_null = 2, int4 = 7, sum = 3, request_null = 0
  integer, parameter :: any_source = -1, any_tag = -1, proc_null = -2, tag_ub = 0, err_rank = 6
  integer :: in_place, status_ignore(6), heard(2)
  common /mpi_fortran_in_place/ in_place
  common /mpi_fortran_status_ignore/ status_ignore
contains
  subroutine check(holds, step)
    logical :: holds
    integer :: step
    if (.not. holds) error stop step
  end subroutine

  subroutine multiply(in, inout, count, datatype)
    integer :: count, datatype, in(count), inout(count)
    call check(datatype == int4, 10)
    inout = in * inout
  end subroutine

  subroutine on_error(comm, code)
    integer :: comm, code
    heard = [comm, code]
  end subroutine

  subroutine forget(comm, key, value, extra, ierror)
    integer :: comm, key, ierror
    integer(8) :: value, extra
    heard = [comm, key]
    ierror = 0
  end subroutine
end module

program open_mpi
  use values
  implicit none
  external :: mpi_comm_dup_fn
  integer :: e, rank, got, op, handler, copy, freed, key, index, length, status(6), requests(2)
  integer(8) :: attribute
  logical :: is_set
  character(len=255) :: text
  call mpi_init(e)
  call mpi_comm_rank_f08(world, rank, e)

  requests(1) = request_null
  call mpi_irecv(got, 1, int4, any_source, any_tag, world, requests(2), e)
  call mpi_send_f08(rank, 1, int4, 1 - rank, 8, world, e)
  call mpi_waitany(2, requests, index, status, e)
  call mpi_get_count(status, int4, length, e)
  call check(all([index, length, status(1:2), requests] == [2, 1, 1 - rank, 8, 0, 0]), 1)
  call mpi_recv(got, 1, int4, proc_null, 0, world, status_ignore, e)
  call check(all(status_ignore == 0), 2)

  got = rank + 2
  call mpi_op_create(multiply, .true., op, e)
  call mpi_allreduce(in_place, got, 1, int4, op, world, e)
  call mpi_allreduce_f08(in_place, got, 1, int4, sum, world, e)
  call mpi_op_free(op, e)
  call check(got == 12, 3)

  call mpi_comm_get_attr(world, tag_ub, attribute, is_set, e)
  call check(is_set .and. attribute >= 32767, 4)
  call mpi_comm_create_keyval(mpi_comm_dup_fn, forget, key, 0_8, e)
  call mpi_comm_set_attr(world, key, 41_8, e)
  call mpi_comm_dup(world, copy, e)
  call mpi_comm_get_attr(copy, key, attribute, is_set, e)
  freed = copy
  call mpi_comm_free(copy, e)
  call check(attribute == 41 .and. freed > comm_null .and. all([heard, copy] == [freed, key, comm_null]), 5)

  call mpi_comm_create_errhandler(on_error, handler, e)
  call mpi_comm_set_errhandler(world, handler, e)
  call mpi_send(rank, 1, int4, 7, 0, world, e)
  call check(all([heard, e] == [world, err_rank, err_rank]), 6)

  call mpi_get_library_version(text, length, e)
  call mpi_finalize(e)
  if (rank == 0) print '(a)', text(:length), 'ok'
end program
