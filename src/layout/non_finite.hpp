#pragma once

#include <cstdint>
#include <span>

#include <shardkeep/tensor.hpp>

namespace shardkeep {

/// Which values that are not finite some elements have, as a union of the bits below.
using NonFinite = std::uint8_t;
inline constexpr NonFinite has_nan = 1;
inline constexpr NonFinite has_plus_infinity = 2;
inline constexpr NonFinite has_minus_infinity = 4;

/// `bytes` are whole elements. Finite ones are passed over as fast as they are hashed.
[[nodiscard]] NonFinite non_finite_in(DType dtype, std::span<const std::byte> bytes);

}  // namespace shardkeep
