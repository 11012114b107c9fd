#include <algorithm>
#include <array>

#include <shardkeep/tensor.hpp>

namespace shardkeep {
namespace {

struct Facts {
  std::string_view name;
  std::int64_t bytes;
};

// In the order of the enumeration. The names are part of the format.
// clang-format off
constexpr auto facts = std::to_array<Facts>({
    {"bool", 1}, {"uint8", 1}, {"uint16", 2}, {"uint32", 4}, {"uint64", 8},
    {"int8", 1}, {"int16", 2}, {"int32", 4}, {"int64", 8},
    {"float16", 2}, {"bfloat16", 2}, {"float32", 4}, {"float64", 8},
    {"complex32", 4}, {"bcomplex32", 4}, {"complex64", 8}, {"complex128", 16},
    {"float8_e4m3fn", 1}, {"float8_e4m3fnuz", 1}, {"float8_e5m2", 1}, {"float8_e5m2fnuz", 1},
    {"float8_e8m0fnu", 1}, {"float4_e2m1fn_x2", 1},
    {"bits1x8", 1}, {"bits2x4", 1}, {"bits4x2", 1}, {"bits8", 1}, {"bits16", 2},
    {"uint1", 1}, {"uint2", 1}, {"uint3", 1}, {"uint4", 1}, {"uint5", 1}, {"uint6", 1}, {"uint7", 1},
    {"int1", 1}, {"int2", 1}, {"int3", 1}, {"int4", 1}, {"int5", 1}, {"int6", 1}, {"int7", 1},
});
// clang-format on
static_assert(facts.size() == static_cast<std::size_t>(DType::int7) + 1);

}  // namespace

std::string_view dtype_name(DType dtype) { return facts.at(static_cast<std::size_t>(dtype)).name; }

std::optional<DType> dtype_named(std::string_view name) {
  const auto index = std::ranges::find(facts, name, &Facts::name) - facts.begin();
  if (index == std::ssize(facts)) return std::nullopt;
  return static_cast<DType>(index);
}

std::int64_t element_bytes(DType dtype) { return facts.at(static_cast<std::size_t>(dtype)).bytes; }

}  // namespace shardkeep
