#include "layout/non_finite.hpp"

#include <cstring>
#include <limits>

namespace shardkeep {
namespace {

/// For a type like IEEE's, whose infinities have all bits of the `exponent` and no others but the
/// sign.
template <class Bits>
NonFinite scan_exponents(std::span<const std::byte> bytes, Bits exponent) {
  constexpr auto sign = static_cast<Bits>(Bits{1} << (8 * sizeof(Bits) - 1));
  constexpr std::uint64_t each = ~std::uint64_t{0} / std::numeric_limits<Bits>::max();
  using Words = std::uint64_t __attribute__((vector_size(16)));
  constexpr std::size_t stretch_bytes = 1024;

  // Adding one to an exponent of all ones carries into the sign's bit.
  const std::uint64_t exponents = each * exponent;
  const std::uint64_t ones = each * static_cast<Bits>(sign - exponent);
  const auto is_finite = [&](const std::byte* stretch) {
    Words carries{};
#pragma GCC unroll 8
    for (std::size_t at = 0; at < stretch_bytes; at += sizeof(Words)) {
      Words words;
      std::memcpy(&words, stretch + at, sizeof words);
      carries |= (words & exponents) + ones;
    }
    return ((carries[0] | carries[1]) & (each * sign)) == 0;
  };

  NonFinite found = 0;
  for (std::size_t start = 0; start < bytes.size(); start += stretch_bytes) {
    const auto size = std::min(stretch_bytes, bytes.size() - start);
    if (size == stretch_bytes && is_finite(&bytes[start])) continue;
    for (std::size_t at = start; at < start + size; at += sizeof(Bits)) {
      Bits bits = 0;
      std::memcpy(&bits, &bytes[at], sizeof bits);
      if ((bits & (sign - 1)) > exponent) found |= has_nan;
      if (bits == exponent) found |= has_plus_infinity;
      if (bits == (exponent | sign)) found |= has_minus_infinity;
    }
  }
  return found;
}

/// For a type of one byte that has no infinities.
NonFinite scan_for_nan(std::span<const std::byte> bytes, int nan) {
  return !bytes.empty() && std::memchr(bytes.data(), nan, bytes.size()) != nullptr ? has_nan : 0;
}

}  // namespace

NonFinite non_finite_in(DType dtype, std::span<const std::byte> bytes) {
  switch (dtype) {
    case DType::float16:
    case DType::complex32:
      return scan_exponents<std::uint16_t>(bytes, 0x7c00);
    case DType::bfloat16:
    case DType::bcomplex32:
      return scan_exponents<std::uint16_t>(bytes, 0x7f80);
    case DType::float32:
    case DType::complex64:
      return scan_exponents<std::uint32_t>(bytes, 0x7f80'0000);
    case DType::float64:
    case DType::complex128:
      return scan_exponents<std::uint64_t>(bytes, 0x7ff0'0000'0000'0000);
    case DType::float8_e5m2:
      return scan_exponents<std::uint8_t>(bytes, 0x7c);
    case DType::float8_e4m3fn:
      return scan_for_nan(bytes, 0x7f) | scan_for_nan(bytes, 0xff);
    case DType::float8_e4m3fnuz:
    case DType::float8_e5m2fnuz:
      return scan_for_nan(bytes, 0x80);
    case DType::float8_e8m0fnu:
      return scan_for_nan(bytes, 0xff);
    default:
      return 0;
  }
}

}  // namespace shardkeep
