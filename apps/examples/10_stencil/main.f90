! Heat spreads through a block, of which each rank has a box with one layer of ghost cells. The result
! is the same, bit for bit, however often the job is resumed and on however many ranks.
!
!   mpirun -n 4 stencil RUN STEPS
program stencil
  use mpi_f08
  use shardkeep
  use, intrinsic :: iso_fortran_env, only: real64
  implicit none (type, external)

  integer, parameter :: cells(3) = [24, 20, 16]
  real(real64), allocatable, target :: u(:, :, :)
  real(real64), target :: time = 0
  integer :: first(3), n(3), steps, provided, step = 0, code = 0
  character(4096) :: run, text
  type(MPI_Comm) :: grid
  type(sk_checkpointer) :: ckpt

  call MPI_Init_thread(MPI_THREAD_MULTIPLE, provided)
  if (command_argument_count() /= 2) error stop "usage: stencil RUN STEPS"
  call get_command_argument(1, run)
  call get_command_argument(2, text)
  read (text, *) steps
  call make_grid()

  call ckpt%open(grid%mpi_val, run, every_steps=200, keep_last=2, stop_on_signal=.true.)
  call ckpt%declare_box("block/u", sk_array(u), cells, first, ghosts=[1, 1, 1])
  call ckpt%declare("block/time", sk_array(time))
  call ckpt%describe("block/u", "units", "K")
  call ckpt%restore(step)
  do while (step < steps .and. code == 0)
    step = step + 1
    call advance()
    call ckpt%step(step, code)
  end do
  call ckpt%finish()

  call MPI_Finalize()
  stop code, quiet = .true.

contains

  subroutine make_grid()
    integer :: ranks, parts(3), place(3)
    logical :: periodic(3)
    parts = 0
    periodic = .false.
    call MPI_Comm_size(MPI_COMM_WORLD, ranks)
    call MPI_Dims_create(ranks, 3, parts)
    if (any(parts > cells)) error stop "there are too many ranks for this block"
    call MPI_Cart_create(MPI_COMM_WORLD, 3, parts, periodic, .false., grid)
    call MPI_Cart_get(grid, 3, parts, periodic, place)
    first = cells*place/parts + 1
    n = cells*(place + 1)/parts + 1 - first
    allocate (u(0:n(1) + 1, 0:n(2) + 1, 0:n(3) + 1), source=0.0_real64)
    if (first(1) == 1) u(0, :, :) = 100  ! One face is kept hot.
  end subroutine

  !> Sends a layer one rank along an axis, and takes the layer of the rank on the other side.
  subroutine pass(axis, way, layer, ghosts)
    integer, intent(in) :: axis, way
    real(real64), contiguous, intent(in) :: layer(:, :)
    real(real64), contiguous, intent(inout) :: ghosts(:, :)
    integer :: from, to
    call MPI_Cart_shift(grid, axis - 1, way, from, to)
    call MPI_Sendrecv(layer, size(layer), MPI_DOUBLE_PRECISION, to, 0, ghosts, size(ghosts), &
                      MPI_DOUBLE_PRECISION, from, 0, grid, MPI_STATUS_IGNORE)
  end subroutine

  subroutine advance()
    associate (x => n(1), y => n(2), z => n(3))
      call pass(1, 1, u(x, :, :), u(0, :, :))
      call pass(1, -1, u(1, :, :), u(x + 1, :, :))
      call pass(2, 1, u(:, y, :), u(:, 0, :))
      call pass(2, -1, u(:, 1, :), u(:, y + 1, :))
      call pass(3, 1, u(:, :, z), u(:, :, 0))
      call pass(3, -1, u(:, :, 1), u(:, :, z + 1))
      u(1:x, 1:y, 1:z) = 0.99_real64*u(1:x, 1:y, 1:z) + 0.01_real64/6* &
                         (((u(0:x - 1, 1:y, 1:z) + u(2:x + 1, 1:y, 1:z)) + &
                           (u(1:x, 0:y - 1, 1:z) + u(1:x, 2:y + 1, 1:z))) + &
                          (u(1:x, 1:y, 0:z - 1) + u(1:x, 1:y, 2:z + 1)))
    end associate
    time = time + 0.01_real64
  end subroutine
end program
