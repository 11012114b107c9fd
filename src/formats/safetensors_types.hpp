#pragma once

#include <array>
#include <string_view>

#include <shardkeep/tensor.hpp>

namespace shardkeep {

struct SafetensorsType {
  DType dtype;
  std::string_view name;
};

inline constexpr std::array<SafetensorsType, 19> safetensors_types{{
    {DType::boolean, "BOOL"},
    {DType::uint8, "U8"},
    {DType::uint16, "U16"},
    {DType::uint32, "U32"},
    {DType::uint64, "U64"},
    {DType::int8, "I8"},
    {DType::int16, "I16"},
    {DType::int32, "I32"},
    {DType::int64, "I64"},
    {DType::float16, "F16"},
    {DType::bfloat16, "BF16"},
    {DType::float32, "F32"},
    {DType::float64, "F64"},
    {DType::complex64, "C64"},
    {DType::float8_e4m3fn, "F8_E4M3"},
    {DType::float8_e5m2, "F8_E5M2"},
    {DType::float8_e8m0fnu, "F8_E8M0"},
    {DType::float8_e4m3fnuz, "F8_E4M3FNUZ"},
    {DType::float8_e5m2fnuz, "F8_E5M2FNUZ"},
}};

}  // namespace shardkeep
