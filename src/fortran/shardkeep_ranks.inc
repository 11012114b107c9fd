! The body of a module that has sk_array for the type ELEMENT, whose number is CODE. Each rank has a
! function of its own, since gfortran loses the stride of a component such as p%x in any other.
use shardkeep_variable
implicit none (type, external)
private
public :: sk_array

interface sk_array
  module procedure rank0, rank1, rank2, rank3, rank4, rank5, rank6, rank7
end interface

contains

type(sk_variable) function rank0(v) result(array)
  ELEMENT, pointer, intent(in) :: v
  if (associated(v)) array = shaped(CODE, shape(v, c_int64_t))
  if (array%has_elements) call locate(array, storage_size(v), .true._c_bool, c_loc(v), c_loc(v))
end function

type(sk_variable) function rank1(v) result(array)
  ELEMENT, pointer, intent(in) :: v(:)
  if (associated(v)) array = shaped(CODE, shape(v, c_int64_t))
  if (.not. array%has_elements) return
  associate (u => ubound(v, kind=c_int64_t))
    call locate(array, storage_size(v), has_unit_strides(v), c_loc(v), c_loc(v(u(1))))
  end associate
end function

type(sk_variable) function rank2(v) result(array)
  ELEMENT, pointer, intent(in) :: v(:, :)
  if (associated(v)) array = shaped(CODE, shape(v, c_int64_t))
  if (.not. array%has_elements) return
  associate (u => ubound(v, kind=c_int64_t))
    call locate(array, storage_size(v), has_unit_strides(v), c_loc(v), c_loc(v(u(1), u(2))))
  end associate
end function

type(sk_variable) function rank3(v) result(array)
  ELEMENT, pointer, intent(in) :: v(:, :, :)
  if (associated(v)) array = shaped(CODE, shape(v, c_int64_t))
  if (.not. array%has_elements) return
  associate (u => ubound(v, kind=c_int64_t))
    call locate(array, storage_size(v), has_unit_strides(v), c_loc(v), c_loc(v(u(1), u(2), u(3))))
  end associate
end function

type(sk_variable) function rank4(v) result(array)
  ELEMENT, pointer, intent(in) :: v(:, :, :, :)
  if (associated(v)) array = shaped(CODE, shape(v, c_int64_t))
  if (.not. array%has_elements) return
  associate (u => ubound(v, kind=c_int64_t))
    call locate(array, storage_size(v), has_unit_strides(v), c_loc(v), c_loc(v(u(1), u(2), u(3), u(4))))
  end associate
end function

type(sk_variable) function rank5(v) result(array)
  ELEMENT, pointer, intent(in) :: v(:, :, :, :, :)
  if (associated(v)) array = shaped(CODE, shape(v, c_int64_t))
  if (.not. array%has_elements) return
  associate (u => ubound(v, kind=c_int64_t))
    call locate(array, storage_size(v), has_unit_strides(v), c_loc(v), c_loc(v(u(1), u(2), u(3), u(4), u(5))))
  end associate
end function

type(sk_variable) function rank6(v) result(array)
  ELEMENT, pointer, intent(in) :: v(:, :, :, :, :, :)
  if (associated(v)) array = shaped(CODE, shape(v, c_int64_t))
  if (.not. array%has_elements) return
  associate (u => ubound(v, kind=c_int64_t))
    call locate(array, storage_size(v), has_unit_strides(v), c_loc(v), c_loc(v(u(1), u(2), u(3), u(4), u(5), u(6))))
  end associate
end function

type(sk_variable) function rank7(v) result(array)
  ELEMENT, pointer, intent(in) :: v(:, :, :, :, :, :, :)
  if (associated(v)) array = shaped(CODE, shape(v, c_int64_t))
  if (.not. array%has_elements) return
  associate (u => ubound(v, kind=c_int64_t))
    call locate(array, storage_size(v), has_unit_strides(v), c_loc(v), c_loc(v(u(1), u(2), u(3), u(4), u(5), u(6), u(7))))
  end associate
end function
