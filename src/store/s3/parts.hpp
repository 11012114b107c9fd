#pragma once

#include <algorithm>
#include <vector>

#include "base/buffer.hpp"
#include "base/error.hpp"
#include "layout/region.hpp"

namespace shardkeep {

inline constexpr std::int64_t min_part_bytes = std::int64_t{5} << 20;
inline constexpr std::int64_t max_part_bytes = std::int64_t{5} << 30;
inline constexpr std::int64_t max_parts = 10'000;

/// Cuts a file within S3's limits, into parts that are as near to `wanted_bytes` as those allow.
[[nodiscard]] inline std::vector<Range> parts_of(std::int64_t file_bytes,
                                                 std::int64_t wanted_bytes) {
  if (file_bytes > max_parts * max_part_bytes) {
    fail(ErrorKind::unsupported, "a file of {} bytes is more than S3 takes", file_bytes);
  }
  const auto size = std::max(std::clamp(wanted_bytes, min_part_bytes, max_part_bytes),
                             round_up((file_bytes + max_parts - 1) / max_parts, 1 << 20));
  std::vector<Range> parts;
  for (std::int64_t at = 0; at < file_bytes; at += size)
    parts.push_back({at, std::min(at + size, file_bytes)});
  return parts;
}

}  // namespace shardkeep
