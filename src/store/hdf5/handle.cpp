#include "store/hdf5/handle.hpp"

#include <string>
#include <vector>

#include "base/error.hpp"

namespace shardkeep::hdf5 {
namespace {

Handle copy_of(hid_t type) { return {H5Tcopy(type), "H5Tcopy"}; }

Handle narrow_float(std::size_t exponent_bits) {
  const std::size_t fraction_bits = 15 - exponent_bits;
  Handle type = copy_of(H5T_IEEE_F32LE);
  check(H5Tset_fields(type.get(), 15, fraction_bits, exponent_bits, 0, fraction_bits),
        "H5Tset_fields");
  check(H5Tset_size(type.get(), 2), "H5Tset_size");
  check(H5Tset_ebias(type.get(), (std::size_t{1} << (exponent_bits - 1)) - 1), "H5Tset_ebias");
  return type;
}

Handle complex_of(DType part) {
  const Handle member = type_of(part);
  const auto size = static_cast<std::size_t>(element_bytes(part));
  Handle type(H5Tcreate(H5T_COMPOUND, 2 * size), "H5Tcreate");
  check(H5Tinsert(type.get(), "r", 0, member.get()), "H5Tinsert");
  check(H5Tinsert(type.get(), "i", size, member.get()), "H5Tinsert");
  return type;
}

Handle boolean() {
  Handle type(H5Tenum_create(H5T_STD_I8LE), "H5Tenum_create");
  for (const std::int8_t value : {std::int8_t{0}, std::int8_t{1}}) {
    check(H5Tenum_insert(type.get(), value == 0 ? "FALSE" : "TRUE", &value), "H5Tenum_insert");
  }
  return type;
}

}  // namespace

void fail_call(std::string_view call) {
  std::vector<std::string> causes;
  H5Ewalk2(
      H5E_DEFAULT, H5E_WALK_UPWARD,
      [](unsigned, const H5E_error2_t* entry, void* out) -> herr_t {
        auto& found = *static_cast<std::vector<std::string>*>(out);
        if (entry->desc != nullptr && found.size() < 2) found.emplace_back(entry->desc);
        return 0;
      },
      &causes);
  std::string text = fmt::format("{} failed", call);
  for (const auto& cause : causes) text += ": " + cause;
  throw Error(ErrorKind::io, text);
}

Quiet::Quiet() {
  H5Eget_auto2(H5E_DEFAULT, &printer_, &argument_);
  H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr);
}

Quiet::~Quiet() { H5Eset_auto2(H5E_DEFAULT, printer_, argument_); }

bool lacks_hdf5_type(DType dtype) { return dtype >= DType::float8_e4m3fn; }

Handle type_of(DType dtype) {
  // clang-format off
  switch (dtype) {
    case DType::boolean: return boolean();
    case DType::uint16: case DType::bits16: return copy_of(H5T_STD_U16LE);
    case DType::uint32: return copy_of(H5T_STD_U32LE);
    case DType::uint64: return copy_of(H5T_STD_U64LE);
    case DType::int8: return copy_of(H5T_STD_I8LE);
    case DType::int16: return copy_of(H5T_STD_I16LE);
    case DType::int32: return copy_of(H5T_STD_I32LE);
    case DType::int64: return copy_of(H5T_STD_I64LE);
    case DType::float16: return narrow_float(5);
    case DType::bfloat16: return narrow_float(8);
    case DType::float32: return copy_of(H5T_IEEE_F32LE);
    case DType::float64: return copy_of(H5T_IEEE_F64LE);
    case DType::complex32: return complex_of(DType::float16);
    case DType::bcomplex32: return complex_of(DType::bfloat16);
    case DType::complex64: return complex_of(DType::float32);
    case DType::complex128: return complex_of(DType::float64);
    default: return copy_of(H5T_STD_U8LE);
  }
  // clang-format on
}

Handle space_of(const Shape& shape) {
  if (shape.empty()) return {H5Screate(H5S_SCALAR), "H5Screate"};
  const std::vector<hsize_t> sizes(shape.begin(), shape.end());
  return {H5Screate_simple(static_cast<int>(sizes.size()), sizes.data(), nullptr),
          "H5Screate_simple"};
}

Handle file_access() {
  Handle access(H5Pcreate(H5P_FILE_ACCESS), "H5Pcreate");
  check(H5Pset_libver_bounds(access.get(), H5F_LIBVER_V110, H5F_LIBVER_V110),
        "H5Pset_libver_bounds");
  return access;
}

}  // namespace shardkeep::hdf5
