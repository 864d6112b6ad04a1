! What mpi_f08 adds: types for handles, optional ierror, large counts and typed callbacks.
module callbacks
  use mpi_f08
  use, intrinsic :: iso_c_binding
  implicit none
  integer :: last_error = MPI_SUCCESS
contains
  subroutine add_one_more(invec, inoutvec, len, datatype)
    type(c_ptr), value :: invec, inoutvec
    integer :: len
    type(MPI_Datatype) :: datatype
    integer, pointer :: left(:), right(:)
    if (datatype /= MPI_INTEGER) error stop 'the datatype of a user operation'
    call c_f_pointer(invec, left, [len])
    call c_f_pointer(inoutvec, right, [len])
    right = left + right + 1
  end subroutine

  subroutine note_error(comm, error_code)
    type(MPI_Comm) :: comm
    integer :: error_code
    if (comm == MPI_COMM_WORLD) error stop 'the communicator of an error handler'
    call MPI_Error_class(error_code, last_error)
  end subroutine
end module

program modern
  use callbacks
  implicit none
  integer :: rank, ranks, ierror, total, index, length, key, indices(3), old(MPI_STATUS_SIZE)
  integer, asynchronous :: received
  integer, pointer :: memory(:)
  integer(kind=MPI_COUNT_KIND) :: large
  integer(kind=MPI_ADDRESS_KIND) :: value, address(1)
  type(MPI_Comm) :: copy
  type(MPI_Datatype) :: absolute, huge_type
  type(MPI_Errhandler) :: handler
  type(MPI_Info) :: info
  type(MPI_Op) :: op
  type(MPI_Request) :: requests(3)
  type(MPI_Status) :: status, statuses(3)
  type(c_ptr) :: base, detached
  class(*), allocatable :: anything
  character(len=8) :: text
  logical :: found

  call MPI_Init()
  call MPI_Comm_rank(MPI_COMM_WORLD, rank)
  ierror = -1
  call MPI_Comm_size(comm=MPI_COMM_WORLD, size=ranks, ierror=ierror)
  if (ierror /= MPI_SUCCESS) error stop 'ierror'

  total = 1
  call MPI_Op_create(add_one_more, .true., op)
  call MPI_Allreduce(MPI_IN_PLACE, total, 1, MPI_INTEGER, op, MPI_COMM_WORLD)
  if (total /= 2 * ranks - 1) error stop 'in place, with a user operation'

  call MPI_Get_address(received, address(1))
  call MPI_Type_create_hindexed(1, [1], address, MPI_INTEGER, absolute)
  call MPI_Type_commit(absolute)
  requests = MPI_REQUEST_NULL
  call MPI_Irecv(MPI_BOTTOM, 1, absolute, MPI_ANY_SOURCE, 4, MPI_COMM_WORLD, requests(2))
  call MPI_Send(rank, 1_MPI_COUNT_KIND, MPI_INTEGER, mod(rank + 1, ranks), 4, MPI_COMM_WORLD)
  call MPI_Waitsome(3, requests, total, indices, statuses)
  call MPI_F_sync_reg(received)
  if (total /= 1 .or. indices(1) /= 2) error stop 'indices from 1'
  if (received /= statuses(1)%MPI_SOURCE) error stop 'MPI_BOTTOM'
  call MPI_Waitany(3, requests, index, MPI_STATUS_IGNORE)
  if (index /= MPI_UNDEFINED .or. MPI_STATUS_IGNORE%MPI_TAG /= 0) error stop 'no index, no status'

  call MPI_Status_f082f(statuses(1), old)
  call MPI_Status_f2f08(old, status)
  call MPI_Get_count(status, MPI_BYTE, large)
  if (old(MPI_TAG) /= 4 .or. large /= 4) error stop 'converted statuses'

  call MPI_Type_contiguous(2_MPI_COUNT_KIND**33, MPI_BYTE, huge_type)
  call MPI_Type_size(huge_type, large)
  call MPI_Type_size(huge_type, length)
  if (large /= 2_8**33 .or. length /= MPI_UNDEFINED) error stop 'large counts'

  call MPI_Comm_create_keyval(MPI_COMM_DUP_FN, MPI_COMM_NULL_DELETE_FN, key, 0_8)
  call MPI_Comm_set_attr(MPI_COMM_WORLD, key, 2_8**40)
  call MPI_Comm_dup(MPI_COMM_WORLD, copy)
  call MPI_Comm_get_attr(copy, key, value, found)
  if (.not. found .or. value /= 2_8**40) error stop 'attributes'

  call MPI_Info_create(info)
  call MPI_Info_set(info, ' key ', ' a value ')
  length = 3
  call MPI_Info_get_string(info, 'key', length, text, found)
  if (.not. found .or. text /= 'a v' .or. length /= 7) error stop 'a string and its length'
  call MPI_Info_get_string(info, 'other', length, text, found)
  if (found .or. length /= 7) error stop 'a missing string'

  call MPI_Alloc_mem(400_MPI_ADDRESS_KIND, MPI_INFO_NULL, base)
  call c_f_pointer(base, memory, [100])
  call MPI_Buffer_attach(memory, 400)
  call MPI_Buffer_detach(detached, length)
  if (.not. c_associated(detached, base) .or. length /= 400) error stop 'C pointers'
  call MPI_Free_mem(memory)

  call MPI_Comm_create_errhandler(note_error, handler)
  call MPI_Comm_set_errhandler(copy, handler)
  call MPI_Send(rank, 1, MPI_INTEGER, ranks, 0, copy)
  if (last_error /= MPI_ERR_RANK) error stop 'errors'

  allocate(anything, source=copy)
  if (storage_size(anything) /= 32) error stop 'a polymorphic handle'

  call MPI_Sizeof(large, length)
  if (length /= 8 .or. MPI_Aint_add(1_8, 2_8) /= 3 .or. MPI_Wtick() <= 0) error stop 'functions'

  call MPI_Finalize()
  if (rank == 0) print '(a)', 'ok'
end program
