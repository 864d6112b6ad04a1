! Those of MPI 4 and 5's calls that are not just C's with another name, in both modules.
program additions
  use mpi_f08
  use, intrinsic :: iso_c_binding
  implicit none
  type(MPI_Session) :: session
  type(MPI_Group) :: group
  type(MPI_Comm) :: comm
  type(MPI_Request) :: requests(2)
  type(c_ptr) :: detached
  integer :: length, index, value, rank
  character(len=MPI_MAX_PSET_NAME_LEN) :: name
  logical :: truth, falsehood, flag

  call MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, session)
  length = 0
  name = 'unchanged'
  call MPI_Session_get_nth_pset(session, MPI_INFO_NULL, 0, length, name)
  if (name /= 'unchanged') error stop 'asking for a length'
  call MPI_Session_get_nth_pset(session, MPI_INFO_NULL, 0, length, name)
  if (name /= 'mpi://WORLD' .or. length /= 11) error stop 'the name of a process set'
  call MPI_Group_from_session_pset(session, name, group)
  call MPI_Comm_create_from_group(group, 'additions', MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, comm)
  call MPI_Comm_rank(comm, rank)

  call MPI_Comm_attach_buffer(comm, MPI_BUFFER_AUTOMATIC, 0)
  call MPI_Bsend(7, 1, MPI_INTEGER, rank, 0, comm)
  requests(1) = MPI_REQUEST_NULL
  call MPI_Irecv(value, 1, MPI_INTEGER, rank, 0, comm, requests(2))
  flag = .false.
  do while (.not. flag)
    call MPI_Request_get_status_any(2, requests, index, flag, MPI_STATUS_IGNORE)
  end do
  call MPI_Wait(requests(index), MPI_STATUS_IGNORE)
  if (index /= 2 .or. value /= 7) error stop 'an automatic buffer'
  call MPI_Comm_detach_buffer(comm, detached, length)
  if (.not. c_associated(detached, c_loc(MPI_BUFFER_AUTOMATIC))) error stop 'detaching it'

  call MPI_Error_string(MPI_ERR_RANK, name(:5), length)
  if (length /= 5) error stop 'a string that is cut short'

  call MPI_Abi_get_fortran_booleans(4, truth, falsehood, flag)
  if (.not. (truth .and. flag) .or. falsehood) error stop 'logicals'

  call with_integers(comm)
  call MPI_Group_free(group)
  call MPI_Comm_disconnect(comm)
  call MPI_Session_finalize(session)
  if (session /= MPI_SESSION_NULL) error stop 'a finished session'
  if (rank == 0) print '(a)', 'ok'
end program

subroutine with_integers(comm)
  use mpi
  use, intrinsic :: iso_c_binding
  implicit none
  type(MPI_Comm) :: comm
  type(MPI_Status) :: typed
  type(c_ptr) :: base
  integer, pointer :: memory(:)
  integer :: status(MPI_STATUS_SIZE), unused, length, ierror, rank, requests(2)
  integer, asynchronous :: sent(2), received(2)

  if (comm /= MPI_Comm(comm%MPI_VAL)) error stop 'comparing handles'
  call MPI_Status_set_tag(status, 5, ierror)
  call MPI_Status_f2f08(status, typed, ierror)
  if (typed%MPI_TAG /= 5) error stop 'a typed status'

  ! The integer after a narrow count is not part of it.
  sent = [1, 4]
  call MPI_Comm_rank(comm%MPI_VAL, rank, ierror)
  call MPI_Psend_init(sent, 2, sent(1), MPI_INTEGER, rank, 0, comm%MPI_VAL, MPI_INFO_NULL, &
                      requests(1), ierror)
  call MPI_Precv_init(received, 1, 2_MPI_COUNT_KIND, MPI_INTEGER, rank, 0, comm%MPI_VAL, &
                      MPI_INFO_NULL, requests(2), ierror)
  call MPI_Startall(2, requests, ierror)
  call MPI_Pready_range(0, 1, requests(1), ierror)
  call MPI_Waitall(2, requests, MPI_STATUSES_IGNORE, ierror)
  if (any(received /= sent)) error stop 'counts of either width'
  call MPI_Request_free(requests(1), ierror)
  call MPI_Request_free(requests(2), ierror)

  call MPI_Alloc_mem(8_MPI_ADDRESS_KIND, MPI_INFO_NULL, base, ierror)
  call c_f_pointer(base, memory, [2])
  call MPI_Comm_attach_buffer(comm%MPI_VAL, MPI_BUFFER_AUTOMATIC, 0, ierror)
  memory = 3
  call MPI_Bsend(memory(1), 1, MPI_INTEGER, MPI_PROC_NULL, 0, comm%MPI_VAL, ierror)
  unused = 9
  call MPI_Comm_detach_buffer(comm%MPI_VAL, unused, length, ierror)
  if (unused /= 9) error stop 'the address of a detached buffer'
  call MPI_Free_mem(memory, ierror)
end subroutine
