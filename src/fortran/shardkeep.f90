! shardkeep for Fortran 2018, over the C API.
!
! sk_array(x) refers to a variable of up to seven dimensions that has the target or the pointer
! attribute. It must be contiguous.
! An array is stored as it lies in memory, so its axes are reversed in the files, as by HDF5's own
! Fortran calls. Without `stat`, an error prints its message and ends the program.
module shardkeep
  use shardkeep_variable
  use shardkeep_float32
  use shardkeep_float64
  use shardkeep_int8
  use shardkeep_int16
  use shardkeep_int32
  use shardkeep_int64
  use shardkeep_complex64
  use shardkeep_complex128
  use, intrinsic :: iso_fortran_env, only: error_unit
  implicit none (type, external)
  private
  public :: sk_checkpointer, sk_array, sk_message

  integer, parameter :: misuse = 4

  type :: sk_checkpointer
    private
    type(c_ptr) :: handle = c_null_ptr
  contains
    procedure :: open, declare, declare_box, declare_by_id, declare_dealt, describe, finish, close
    procedure, private :: restore32, restore64, step32, step64, save32, save64
    generic :: restore => restore32, restore64
    generic :: step => step32, step64
    generic :: save => save32, save64
  end type

  character(:), allocatable :: last_message

contains

  !> The message of the last error.
  function sk_message() result(message)
    character(:), allocatable :: message
    message = ""
    if (allocated(last_message)) message = last_message
  end function

  subroutine report(code, stat, problem)
    integer(c_int), intent(in) :: code
    integer, intent(out), optional :: stat
    character(*), intent(in), optional :: problem
    character(kind=c_char), pointer :: letters(:)
    if (present(stat)) stat = code
    if (code == 0) return
    call c_f_pointer(c_message(), letters, [strlen(c_message())])
    last_message = transfer(letters, repeat(" ", size(letters)))
    if (present(problem)) last_message = problem
    if (present(stat)) return
    write (error_unit, "(2a)") "shardkeep: ", last_message
    error stop 1, quiet = .true.
  end subroutine

  pure function c_text(text)
    character(*), intent(in) :: text
    character(len_trim(text) + 1) :: c_text
    c_text = trim(text)//c_null_char
  end function

  !> Collective. With mpi_f08, `comm` is a communicator's `mpi_val`.
  subroutine open(self, comm, run, every_steps, every_seconds, keep_last, stop_on_signal, &
                  local_every_steps, local_dir, save_to, lowest_rank, stat)
    class(sk_checkpointer), intent(inout) :: self
    integer, intent(in) :: comm
    character(*), intent(in) :: run
    integer, intent(in), optional :: every_steps, every_seconds, keep_last, local_every_steps
    logical, intent(in), optional :: stop_on_signal, lowest_rank
    character(*), intent(in), optional :: local_dir, save_to
    integer, intent(out), optional :: stat
    character(:, c_char), allocatable, target :: folder, bucket
    type(c_options) :: options
    if (c_associated(self%handle)) then
      call report(misuse, stat, "the checkpointer is open already")
      return
    end if
    if (present(every_steps)) options%every_steps = every_steps
    if (present(every_seconds)) options%every_seconds = every_seconds
    if (present(keep_last)) options%keep_last = keep_last
    if (present(stop_on_signal)) options%stop_on_signal = merge(1, 0, stop_on_signal)
    if (present(local_every_steps)) options%local_every_steps = local_every_steps
    if (present(lowest_rank)) options%lowest_rank = merge(1, 0, lowest_rank)
    if (present(local_dir)) then
      folder = c_text(local_dir)
      options%local_dir = c_loc(folder)
    end if
    if (present(save_to)) then
      bucket = c_text(save_to)
      options%save_to = c_loc(bucket)
    end if
    call report(shardkeep_open_fortran(self%handle, comm, c_text(run), options), stat)
  end subroutine

  !> Local. An array or a number that all ranks have alike, or with `own` each for itself.
  subroutine declare(self, name, array, own, stat)
    class(sk_checkpointer), intent(inout) :: self
    character(*), intent(in) :: name
    type(sk_variable), target, intent(in) :: array
    logical, intent(in), optional :: own
    integer, intent(out), optional :: stat
    type(c_array) :: placed
    placed = array%c
    if (present(own)) placed%placement = merge(per_rank, placed%placement, own)
    if (array%problem /= "") then
      ! Without an array the call fails, and so do the saves that follow.
      call report(shardkeep_declare(self%handle, c_text(name)), stat, trim(name)//": "//trim(array%problem))
    else
      call report(shardkeep_declare(self%handle, c_text(name), placed), stat)
    end if
  end subroutine

  !> Local. `first` is the global index, from 1, of the first cell that is no ghost.
  subroutine declare_box(self, name, array, global_shape, first, ghosts, has_gaps, stat)
    class(sk_checkpointer), intent(inout) :: self
    character(*), intent(in) :: name
    type(sk_variable), target, intent(in) :: array
    integer, intent(in) :: global_shape(:), first(:)
    integer, intent(in), optional :: ghosts(:)
    logical, intent(in), optional :: has_gaps
    integer, intent(out), optional :: stat
    type(sk_variable) :: placed
    integer :: axis
    integer(c_int64_t) :: last
    placed = array
    placed%c%placement = box
    call reverse(global_shape, placed%c%global_shape)
    call reverse(first - 1, placed%c%offset)
    if (present(ghosts)) call reverse(ghosts, placed%c%ghosts)
    if (present(has_gaps)) placed%c%has_gaps = merge(1, 0, has_gaps)
    if (any(first < 1)) placed%problem = "first counts from 1"
    do axis = 1, merge(placed%c%dims, 0, placed%problem == "")
      associate (c => placed%c, i => placed%c%dims + 1 - axis)
        last = c%offset(i) + c%shape(i) - 2*c%ghosts(i)
        if (last > c%global_shape(i)) then
          write (placed%problem, "(3(a, i0))") "on axis ", axis, " its cells end at ", last, ", beyond ", c%global_shape(i)
        end if
      end associate
    end do
    call self%declare(name, placed, stat=stat)
  contains
    subroutine reverse(numbers, reversed)
      integer, intent(in) :: numbers(:)
      integer(c_int64_t), intent(inout) :: reversed(:)
      if (size(numbers) == placed%c%dims) then
        reversed(size(numbers):1:-1) = numbers
      else if (placed%problem == "") then
        placed%problem = "global_shape, first and ghosts need a number for each dimension"
      end if
    end subroutine
  end subroutine

  !> Local. Index `i` of the last axis is index `ids(i)` of `count`. With `used`, only so many count.
  subroutine declare_by_id(self, name, array, ids, count, used, has_gaps, stat)
    class(sk_checkpointer), intent(inout) :: self
    character(*), intent(in) :: name
    type(sk_variable), target, intent(in) :: array
    integer(c_int64_t), pointer, intent(in) :: ids(:)
    integer(c_int64_t), intent(in) :: count
    integer(c_int64_t), pointer, intent(in), optional :: used
    logical, intent(in), optional :: has_gaps
    integer, intent(out), optional :: stat
    type(sk_variable) :: placed, of_ids
    placed = array
    placed%c%placement = rows_by_id
    placed%c%global_shape(1) = count
    of_ids = sk_array(ids)
    placed%c%ids = of_ids%c%data
    if (of_ids%problem /= "" .or. of_ids%c%shape(1) /= array%c%shape(1)) then
      if (placed%problem == "") placed%problem = "ids must be contiguous, and as long as its last axis"
    end if
    if (present(used)) placed%c%rows = c_loc(used)
    if (present(has_gaps)) placed%c%has_gaps = merge(1, 0, has_gaps)
    call self%declare(name, placed, stat=stat)
  end subroutine

  !> Local. The first `used` indices of the last axis count, and a restore sets that number.
  subroutine declare_dealt(self, name, array, used, stat)
    class(sk_checkpointer), intent(inout) :: self
    character(*), intent(in) :: name
    type(sk_variable), target, intent(in) :: array
    integer(c_int64_t), pointer, intent(in) :: used
    integer, intent(out), optional :: stat
    type(sk_variable) :: placed
    placed = array
    placed%c%placement = dealt
    placed%c%rows = c_loc(used)
    call self%declare(name, placed, stat=stat)
  end subroutine

  !> Local. Gives the dataset of a declared array an attribute.
  subroutine describe(self, name, attribute, text, stat)
    class(sk_checkpointer), intent(inout) :: self
    character(*), intent(in) :: name, attribute, text
    integer, intent(out), optional :: stat
    call report(shardkeep_describe(self%handle, c_text(name), c_text(attribute), c_text(text)), stat)
  end subroutine

  !> Collective. If the run has never saved, nothing changes, `step` neither.
  subroutine restore64(self, step, stat)
    class(sk_checkpointer), intent(inout) :: self
    integer(c_int64_t), intent(inout) :: step
    integer, intent(out), optional :: stat
    call report(shardkeep_restore(self%handle, step), stat)
  end subroutine

  subroutine restore32(self, step, stat)
    class(sk_checkpointer), intent(inout) :: self
    integer(c_int32_t), intent(inout) :: step
    integer, intent(out), optional :: stat
    integer(c_int64_t) :: wide
    wide = step
    call self%restore(wide, stat)
    if (abs(wide) <= huge(step)) then
      step = int(wide, c_int32_t)
    else
      call report(misuse, stat, "the stored step needs an integer of 64 bits")
    end if
  end subroutine

  !> Collective. `stop` becomes 0, or the code to exit with after `finish`.
  subroutine step64(self, step, stop, stat)
    class(sk_checkpointer), intent(inout) :: self
    integer(c_int64_t), intent(in) :: step
    integer, intent(out) :: stop
    integer, intent(out), optional :: stat
    stop = 0
    call report(shardkeep_step(self%handle, step, stop), stat)
  end subroutine

  subroutine step32(self, step, stop, stat)
    class(sk_checkpointer), intent(inout) :: self
    integer(c_int32_t), intent(in) :: step
    integer, intent(out) :: stop
    integer, intent(out), optional :: stat
    call self%step(int(step, c_int64_t), stop, stat)
  end subroutine

  !> Collective. Returns when the version is durable.
  subroutine save64(self, step, stat)
    class(sk_checkpointer), intent(inout) :: self
    integer(c_int64_t), intent(in) :: step
    integer, intent(out), optional :: stat
    call report(shardkeep_save(self%handle, step), stat)
  end subroutine

  subroutine save32(self, step, stat)
    class(sk_checkpointer), intent(inout) :: self
    integer(c_int32_t), intent(in) :: step
    integer, intent(out), optional :: stat
    call self%save(int(step, c_int64_t), stat)
  end subroutine

  !> Collective. Saves the last step if it is unsaved, and closes.
  subroutine finish(self, stat)
    class(sk_checkpointer), intent(inout) :: self
    integer, intent(out), optional :: stat
    call report(shardkeep_finish(self%handle), stat)
  end subroutine

  !> Collective. Waits for the save in flight, and releases the run.
  subroutine close(self, stat)
    class(sk_checkpointer), intent(inout) :: self
    integer, intent(out), optional :: stat
    call report(shardkeep_close(self%handle), stat)
  end subroutine
end module
