! Array sections with gaps, in each way that a call can take one.
program sections
  use mpi_f08
  implicit none
  type point
    integer :: label
    real(kind=8) :: x
  end type
  integer, asynchronous :: a(6, 5, 4), b(6, 5, 4), sums(8)
  integer :: expected(6, 5, 4), theirs(6, 5, 4), flat(24), rank, ranks, left, right, i, code
  integer, allocatable, asynchronous :: gathered(:, :)
  type(point), asynchronous :: points(4), arrived(4)
  type(MPI_Request) :: requests(2)
  type(MPI_Status) :: statuses(2)
  type(MPI_Datatype) :: every_other
  type(MPI_Win) :: window
  logical :: is_done

  if (.not. MPI_SUBARRAYS_SUPPORTED) error stop 'MPI_SUBARRAYS_SUPPORTED'
  call MPI_Init()
  call MPI_Comm_rank(MPI_COMM_WORLD, rank)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks)
  left = mod(rank + ranks - 1, ranks)
  right = mod(rank + 1, ranks)
  a = reshape([(1000 * rank + i, i = 1, 120)], shape(a))
  theirs = a + 1000 * (left - rank)

  ! The count ends inside a column, and one stride is negative.
  b = 0
  call MPI_Irecv(b(6:1:-2, 2:5, 1:2), 24, MPI_INTEGER, left, 0, MPI_COMM_WORLD, requests(1))
  call MPI_Isend(a(1:4, 1:5:2, 3:4), 17, MPI_INTEGER, right, 0, MPI_COMM_WORLD, requests(2))
  call MPI_Waitall(2, requests, statuses)
  call MPI_Get_count(statuses(1), MPI_INTEGER, i)
  flat = reshape(theirs(1:4, 1:5:2, 3:4), [24])
  flat(18:) = 0
  expected = 0
  expected(6:1:-2, 2:5, 1:2) = reshape(flat, [3, 4, 2])
  if (i /= 17 .or. any(b /= expected)) error stop 'non-blocking'

  ! A derived datatype counts in the section's elements.
  call MPI_Type_vector(3, 1, 2, MPI_INTEGER, every_other)
  call MPI_Type_commit(every_other)
  b = 0
  call MPI_Sendrecv(a(2, :, 1), 1, every_other, right, 0, b(1, 1, :), 3, MPI_INTEGER, left, 0, &
                    MPI_COMM_WORLD, MPI_STATUS_IGNORE)
  if (any(b(1, 1, 1:3) /= theirs(2, 1:5:2, 1)) .or. count(b /= 0) /= 3) error stop 'derived'

  call sweep()

  points = [(point(-1, 10 * rank + i), i = 1, 4)]
  arrived = point(7, 0)
  call MPI_Sendrecv(points%x, 4, MPI_REAL8, right, 0, arrived%x, 4, MPI_REAL8, left, 0, &
                    MPI_COMM_WORLD, MPI_STATUS_IGNORE)
  if (any(nint(arrived%x) /= 10 * left + [1, 2, 3, 4])) error stop 'components'
  if (any(arrived%label /= 7)) error stop 'the other components'

  ! gfortran leaves part of this array's descriptor undefined.
  gathered = reshape(a, [2, 60])
  call MPI_Isend(gathered, 120, MPI_INTEGER, right, 0, MPI_COMM_WORLD, requests(1))
  call MPI_Recv(b, 120, MPI_INTEGER, left, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE)
  call MPI_Wait(requests(1), MPI_STATUS_IGNORE)
  if (any(b /= theirs)) error stop 'a reshaped array'
  deallocate(gathered)

  sums = 0
  call MPI_Allreduce(a(1, 1, :), sums(1:8:2), 4, MPI_INTEGER, MPI_MIN, MPI_COMM_WORLD)
  if (any(sums /= [1, 0, 31, 0, 61, 0, 91, 0])) error stop 'a reduction'

  ! What the gather leaves out is the program's to change meanwhile.
  allocate(gathered(2, ranks + 1), source=0)
  call MPI_Iallgather(a(1, 1, 1), 1, MPI_INTEGER, gathered(2, :), 1, MPI_INTEGER, MPI_COMM_WORLD, &
                      requests(1))
  gathered(2, ranks + 1) = -5
  is_done = .false.
  do while (.not. is_done)
    call MPI_Request_get_status(requests(1), is_done, statuses(1))
  end do
  if (any(gathered(2, :) /= [(1000 * i + 1, i = 0, ranks - 1), -5])) error stop 'a gather'
  gathered(2, 1) = -6
  call MPI_Wait(requests(1), MPI_STATUS_IGNORE)
  if (gathered(2, 1) /= -6 .or. any(gathered(1, :) /= 0)) error stop 'after a gather'

  call MPI_Allreduce_init(MPI_IN_PLACE, sums(2:8:2), 4, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, &
                          MPI_INFO_NULL, requests(1))
  do i = 1, 3
    sums = i
    call MPI_Start(requests(1))
    call MPI_Wait(requests(1), MPI_STATUS_IGNORE)
    if (any(sums(2:8:2) /= i * ranks) .or. any(sums(1:8:2) /= i)) error stop 'persistent'
  end do
  call MPI_Request_free(requests(1))

  b = 0
  call MPI_Precv_init(b(2, 2, :), 2, 2_MPI_COUNT_KIND, MPI_INTEGER, left, 0, MPI_COMM_WORLD, &
                      MPI_INFO_NULL, requests(1))
  call MPI_Psend_init(a(1, 4:1:-1, 1), 2, 2_MPI_COUNT_KIND, MPI_INTEGER, right, 0, MPI_COMM_WORLD, &
                      MPI_INFO_NULL, requests(2))
  call MPI_Startall(2, requests)
  call MPI_Pready_range(0, 1, requests(2))
  call MPI_Waitall(2, requests, MPI_STATUSES_IGNORE)
  if (any(b(2, 2, :) /= theirs(1, 4:1:-1, 1)) .or. count(b /= 0) /= 4) error stop 'partitioned'
  call MPI_Request_free(requests(1))
  call MPI_Request_free(requests(2))

  b = 0
  call MPI_Win_create(a, 480_MPI_ADDRESS_KIND, 4, MPI_INFO_NULL, MPI_COMM_WORLD, window)
  call MPI_Win_fence(0, window)
  call MPI_Get(b(3, :, 2), 5, MPI_INTEGER, left, 0_MPI_ADDRESS_KIND, 5, MPI_INTEGER, window)
  call MPI_Win_fence(0, window)
  if (any(b(3, :, 2) /= theirs(1:5, 1, 1)) .or. count(b /= 0) /= 5) error stop 'one-sided'
  call MPI_Win_free(window)

  call MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN)
  call MPI_Send(a(1, :, 1), 6, MPI_INTEGER, right, 0, MPI_COMM_WORLD, code)
  call expect(code, 'do not fit the array section of 20 bytes')
  call MPI_Win_create(a(1, :, 1), 20_MPI_ADDRESS_KIND, 4, MPI_INFO_NULL, MPI_COMM_WORLD, window, code)
  call expect(code, 'an array section that has gaps')

  call MPI_Finalize()
  if (rank == 0) print '(a)', 'ok'
contains
  ! Whatever its shape, a section gives what its contiguous copy would.
  subroutine sweep()
    integer :: strides(3), variant, kind, length, size_of, count, position
    integer, allocatable :: copy(:)
    integer :: direct(120), copied(120)
    integer(kind=MPI_ADDRESS_KIND) :: lower, extent
    type(MPI_Datatype) :: types(4)
    types(:3) = [MPI_INTEGER, MPI_BYTE, every_other]
    call MPI_Type_contiguous(3, MPI_INTEGER, types(4))
    call MPI_Type_commit(types(4))
    do variant = 0, 26
      strides = mod(variant / [1, 3, 9], 3) + 1
      associate (section => a(::strides(1), 5:1:-strides(2), ::strides(3)))
        copy = pack(section, .true.)
        do kind = 1, 4
          call MPI_Type_get_extent(types(kind), lower, extent)
          call MPI_Type_size(types(kind), size_of)
          do count = 0, 4 * size(copy) / int(extent)
            direct = 0
            copied = 0
            position = 0
            length = 0
            call MPI_Pack(section, count, types(kind), direct, 480, position, MPI_COMM_SELF)
            call MPI_Pack(copy, count, types(kind), copied, 480, length, MPI_COMM_SELF)
            if (position /= count * size_of .or. any(direct /= copied)) error stop 'the sweep'
          end do
        end do
      end associate
    end do
  end subroutine

  subroutine expect(code, words)
    integer :: code, class, length
    character(len=*) :: words
    character(len=MPI_MAX_ERROR_STRING) :: message
    call MPI_Error_class(code, class)
    call MPI_Error_string(code, message, length)
    if (class /= MPI_ERR_BUFFER .or. index(message, words) == 0) error stop message
  end subroutine
end program
