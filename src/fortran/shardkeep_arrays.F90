! From a variable of any type and rank to the struct that describes it.
module shardkeep_variable
  use shardkeep_c
  implicit none (type, external)
  public

  ! Each dummy of this type is a target. Otherwise gfortran takes it that the address is not kept,
  ! and that a restore cannot change the variable.
  type :: sk_variable
    type(c_array) :: c
    logical :: has_elements = .false.
    character(80) :: problem = "it is not allocated"
  end type

contains

  type(sk_variable) function shaped(type, sizes) result(array)
    integer(c_int), intent(in) :: type
    integer(c_int64_t), intent(in) :: sizes(:)
    array%problem = ""
    array%has_elements = all(sizes > 0)
    array%c%type = type
    array%c%dims = size(sizes)
    array%c%shape(size(sizes):1:-1) = sizes
  end function

  !> In gfortran, is_contiguous is true of a component such as p%y, unless C's descriptor has it.
  logical(c_bool) function has_unit_strides(values) bind(c, name="")
    type(*), intent(in) :: values(..)
    has_unit_strides = is_contiguous(values)
  end function

  !> The addresses show a component that is more than half of its type, which that test misses.
  !> No stride can be taken, since gfortran gives the address of p(1) for that of p(1)%y.
  subroutine locate(array, element_bits, seems_contiguous, first, last)
    type(sk_variable), target, intent(inout) :: array
    integer, intent(in) :: element_bits
    logical(c_bool), intent(in) :: seems_contiguous
    type(c_ptr), value :: first, last
    integer(c_int64_t) :: others, reach
    array%c%data = first
    others = product(array%c%shape(:array%c%dims)) - 1
    reach = transfer(last, 0_c_intptr_t) - transfer(first, 0_c_intptr_t)
    if (reach /= others*element_bits/8 .or. .not. seems_contiguous) then
      array%problem = "it is not contiguous; give a whole array, and no section or component"
    end if
  end subroutine
end module

module shardkeep_float32
#define ELEMENT real(c_float)
#define CODE float32
#include "shardkeep_ranks.inc"
#undef ELEMENT
#undef CODE
end module

module shardkeep_float64
#define ELEMENT real(c_double)
#define CODE float64
#include "shardkeep_ranks.inc"
#undef ELEMENT
#undef CODE
end module

module shardkeep_int8
#define ELEMENT integer(c_int8_t)
#define CODE integer8
#include "shardkeep_ranks.inc"
#undef ELEMENT
#undef CODE
end module

module shardkeep_int16
#define ELEMENT integer(c_int16_t)
#define CODE integer16
#include "shardkeep_ranks.inc"
#undef ELEMENT
#undef CODE
end module

module shardkeep_int32
#define ELEMENT integer(c_int32_t)
#define CODE integer32
#include "shardkeep_ranks.inc"
#undef ELEMENT
#undef CODE
end module

module shardkeep_int64
#define ELEMENT integer(c_int64_t)
#define CODE integer64
#include "shardkeep_ranks.inc"
#undef ELEMENT
#undef CODE
end module

module shardkeep_complex64
#define ELEMENT complex(c_float_complex)
#define CODE complex64
#include "shardkeep_ranks.inc"
#undef ELEMENT
#undef CODE
end module

module shardkeep_complex128
#define ELEMENT complex(c_double_complex)
#define CODE complex128
#include "shardkeep_ranks.inc"
#undef ELEMENT
#undef CODE
end module
