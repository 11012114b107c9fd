! The Fortran module beyond its example, on two ranks.
program calls
  use mpi_f08
  use shardkeep
  use, intrinsic :: iso_fortran_env, only: int8, int16, int64
  implicit none (type, external)

  type :: particle
    real :: v(2) = -1, x = 0
    integer(int64) :: id = 0
  end type

  type(sk_checkpointer) :: ckpt
  type(particle), target :: p(0:2), grid(2, 2)
  real, target :: x(3, 4)
  complex, target :: nodes(2)
  integer(int8), target :: own
  integer(int16), target :: short = -300
  integer(int64), target :: ids(2), used
  integer(int64) :: step = 0
  integer :: rank, stat
  character(4096) :: run

  call MPI_Init()
  call MPI_Comm_rank(MPI_COMM_WORLD, rank)
  call get_command_argument(1, run)
  call ckpt%open(MPI_COMM_WORLD%mpi_val, run, lowest_rank=.true.)
  x = rank + 1
  used = 3 - rank
  ids = [4 - rank, 1 + rank]
  nodes = cmplx(real(ids), 1.0)
  own = int(rank, int8)

  call ckpt%declare("all/x", sk_array(x(1:2, :)), stat=stat)
  if (stat == 0 .or. index(sk_message(), "not contiguous") == 0) error stop "a section was taken"
  call ckpt%declare("all/x", sk_array(grid%x), stat=stat)
  if (stat == 0) error stop "a component of a grid was taken for contiguous"
  call ckpt%declare("all/x", sk_array(p%x), stat=stat)
  if (stat == 0) error stop "a component was taken"
  call ckpt%declare("all/x", sk_array(p(1:1)%x), stat=stat)
  if (stat == 0) error stop "a component of one element was taken"
  call ckpt%declare("all/x", sk_array(nodes%im), stat=stat)
  if (stat == 0) error stop "imaginary parts were taken"
  call ckpt%declare_by_id("all/x", sk_array(x(:, 1)), p%id, 3_int64, stat=stat)
  if (stat == 0) error stop "a component was taken for contiguous ids"
  call ckpt%declare_box("all/x", sk_array(x), [3, 4], [1, 2], stat=stat)
  if (index(sk_message(), "on axis 2 its cells end at 5, beyond 4") == 0) error stop "a box was taken"
  call ckpt%save(1, stat)
  if (stat == 0) error stop "a save went ahead without it"
  call ckpt%declare_dealt("all/x", sk_array(x), used)
  call ckpt%declare_by_id("all/nodes", sk_array(nodes), ids, 4_int64)
  call ckpt%declare("own", sk_array(own), own=.true.)
  call ckpt%declare("short", sk_array(short))
  p(1)%x = 5
  call ckpt%declare("all/p", sk_array(p(1)%x))
  call ckpt%save(5)

  x = 0
  used = 0
  own = 9
  short = 0
  p = particle(7, 0, 8)
  ids = [1, 3] + rank
  call ckpt%restore(step)
  if (step /= 5 .or. used /= 3 - rank .or. own /= rank .or. short /= -300) error stop "wrong numbers"
  if (any(nint(x(:, :used)) /= rank + 1) .or. any(nint(x(:, used + 1:)) /= 0)) error stop "wrong x"
  if (any(nint(nodes%re) /= ids)) error stop "wrong nodes"
  if (any(nint(p%x) /= [0, 5, 0]) .or. any(nint(p%v(1)) /= 7) .or. any(p%id /= 8)) error stop "wrong p"
  call ckpt%close()
  call MPI_Finalize()
end program
