! Measures the CPU time of saves from Fortran within ghost cells, beside the same cells as one
! contiguous slab, which is what C's order is to the core.
!
!   mpirun -n 2 ghosts FOLDER
program ghosts
  use mpi_f08
  use shardkeep
  use, intrinsic :: iso_fortran_env, only: real64
  implicit none (type, external)

  integer, parameter :: n = 256, saves = 30
  real(real64) :: slab, within
  integer :: rank, ranks
  character(4096) :: folder

  call MPI_Init()
  call MPI_Comm_rank(MPI_COMM_WORLD, rank)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks)
  call get_command_argument(1, folder)
  slab = cpu_seconds(trim(folder)//"/slab", 0)
  within = cpu_seconds(trim(folder)//"/ghosts", 1)
  if (rank == 0) print "(a, f5.3, a, f4.2, a)", "256^3 cells within ghosts, from Fortran: ", within, &
    " s of CPU, ", within/slab, "x a slab"
  call MPI_Finalize()

contains

  !> The mean of all saves but the first, summed over the ranks.
  real(real64) function cpu_seconds(run, layers)
    character(*), intent(in) :: run
    integer, intent(in) :: layers
    real(real64), allocatable, target :: u(:, :, :)
    real(real64) :: start, end
    type(sk_checkpointer) :: ckpt
    integer :: step
    allocate (u(n + 2*layers, n + 2*layers, n + 2*layers), source=1.0_real64)
    call ckpt%open(MPI_COMM_WORLD%mpi_val, run, keep_last=2)
    call ckpt%declare_box("u", sk_array(u), [n, n, n*ranks], [1, 1, n*rank + 1], spread(layers, 1, 3))
    call ckpt%save(0)
    call cpu_time(start)
    do step = 1, saves
      call ckpt%save(step)
    end do
    call cpu_time(end)
    call ckpt%close()
    call MPI_Allreduce((end - start)/saves, cpu_seconds, 1, MPI_DOUBLE_PRECISION, MPI_SUM, MPI_COMM_WORLD)
  end function
end program
