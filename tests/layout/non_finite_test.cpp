#include "layout/non_finite.hpp"

#include <catch2/catch_test_macros.hpp>
#include <cstring>
#include <vector>

namespace shardkeep {
namespace {

TEST_CASE("each value that is not finite is found, at any place and in any floating type") {
  struct Spelling {
    DType dtype;
    std::size_t size;
    std::uint64_t largest;
    std::uint64_t odd;
    NonFinite meaning;
  };
  const std::vector<Spelling> spellings{
      {DType::float16, 2, 0xfbff, 0x7c01, has_nan},
      {DType::float16, 2, 0x7bff, 0xfc00, has_minus_infinity},
      {DType::complex32, 2, 0x7bff, 0x7c00, has_plus_infinity},
      {DType::bfloat16, 2, 0xff7f, 0xffc0, has_nan},
      {DType::bcomplex32, 2, 0x7f7f, 0x7f80, has_plus_infinity},
      {DType::float32, 4, 0xff7f'ffff, 0x7fc0'0000, has_nan},
      {DType::complex64, 4, 0x7f7f'ffff, 0xff80'0000, has_minus_infinity},
      {DType::float64, 8, 0xffef'ffff'ffff'ffff, 0x7ff0'0000'0000'0001, has_nan},
      {DType::complex128, 8, 0x7fef'ffff'ffff'ffff, 0x7ff0'0000'0000'0000, has_plus_infinity},
      {DType::float8_e5m2, 1, 0xfb, 0xfc, has_minus_infinity},
      {DType::float8_e4m3fn, 1, 0xfe, 0xff, has_nan},
      {DType::float8_e4m3fn, 1, 0x7e, 0x7f, has_nan},
      {DType::float8_e4m3fnuz, 1, 0xff, 0x80, has_nan},
      {DType::float8_e5m2fnuz, 1, 0x7f, 0x80, has_nan},
      {DType::float8_e8m0fnu, 1, 0xfe, 0xff, has_nan},
      {DType::int32, 4, 0x7f80'0000, 0xffff'ffff, 0},
  };
  for (const auto& [dtype, size, largest, odd, meaning] : spellings) {
    INFO(dtype_name(dtype));
    std::vector<std::byte> bytes(2048 + 48);
    for (std::size_t at = 0; at < bytes.size(); at += size) std::memcpy(&bytes[at], &largest, size);
    CHECK(non_finite_in(dtype, bytes) == 0);
    std::size_t missed = 0;
    for (std::size_t at = 0; at < bytes.size(); at += size) {
      std::memcpy(&bytes[at], &odd, size);
      missed += non_finite_in(dtype, bytes) == meaning ? 0 : 1;
      std::memcpy(&bytes[at], &largest, size);
    }
    CHECK(missed == 0);
  }
}

}  // namespace
}  // namespace shardkeep
