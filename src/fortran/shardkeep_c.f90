! The structs and calls of shardkeep.h.
module shardkeep_c
  use, intrinsic :: iso_c_binding
  implicit none (type, external)
  public

  integer, parameter :: max_dims = 8
  enum, bind(c)
    enumerator :: float32 = 1, float64, integer32, integer64, complex64, complex128, integer8, integer16
  end enum
  enum, bind(c)
    enumerator :: replicated, box, rows_by_id, dealt, per_rank
  end enum

  type, bind(c) :: c_options
    integer(c_int64_t) :: every_steps = 0
    real(c_double) :: every_seconds = 0
    integer(c_int) :: keep_last = 0, stop_on_signal = 0
    integer(c_int64_t) :: local_every_steps = 0
    type(c_ptr) :: local_dir = c_null_ptr, save_to = c_null_ptr
    integer(c_int) :: lowest_rank = 0
  end type

  type, bind(c) :: c_array
    integer(c_int) :: type = 0, placement = replicated
    type(c_ptr) :: data = c_null_ptr, pointer = c_null_ptr
    integer(c_int) :: dims = 0
    integer(c_int64_t) :: shape(max_dims) = 0
    integer(c_size_t) :: struct_bytes = 0, field_bytes = 0
    integer(c_int64_t) :: global_shape(max_dims) = 0, offset(max_dims) = 0, ghosts(max_dims) = 0
    integer(c_int) :: has_gaps = 0
    type(c_ptr) :: ids = c_null_ptr, ids_pointer = c_null_ptr
    integer(c_int64_t) :: first_id = 1
    type(c_ptr) :: rows = c_null_ptr
    type(c_funptr) :: reserve = c_null_funptr
    type(c_ptr) :: context = c_null_ptr
  end type

  interface
    integer(c_int) function shardkeep_open_fortran(handle, comm, run, options) bind(c)
      import
      type(c_ptr), intent(out) :: handle
      integer(c_int), value :: comm
      character(kind=c_char), intent(in) :: run(*)
      type(c_options), intent(in) :: options
    end function

    integer(c_int) function shardkeep_declare(handle, name, array) bind(c)
      import
      type(c_ptr), value :: handle
      character(kind=c_char), intent(in) :: name(*)
      type(c_array), target, intent(in), optional :: array
    end function

    integer(c_int) function shardkeep_describe(handle, name, attribute, text) bind(c)
      import
      type(c_ptr), value :: handle
      character(kind=c_char), intent(in) :: name(*), attribute(*), text(*)
    end function

    integer(c_int) function shardkeep_restore(handle, step) bind(c)
      import
      type(c_ptr), value :: handle
      integer(c_int64_t), intent(inout) :: step
    end function

    integer(c_int) function shardkeep_step(handle, step, stop) bind(c)
      import
      type(c_ptr), value :: handle
      integer(c_int64_t), value :: step
      integer(c_int), intent(inout) :: stop
    end function

    integer(c_int) function shardkeep_save(handle, step) bind(c)
      import
      type(c_ptr), value :: handle
      integer(c_int64_t), value :: step
    end function

    integer(c_int) function shardkeep_finish(handle) bind(c)
      import
      type(c_ptr), intent(inout) :: handle
    end function

    integer(c_int) function shardkeep_close(handle) bind(c)
      import
      type(c_ptr), intent(inout) :: handle
    end function

    type(c_ptr) function c_message() bind(c, name="shardkeep_message")
      import
    end function

    integer(c_size_t) function strlen(text) bind(c)
      import
      type(c_ptr), value :: text
    end function
  end interface
end module
