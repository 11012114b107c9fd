#pragma once

#include <algorithm>
#include <functional>
#include <span>
#include <vector>

namespace shardkeep {

using ReadPart = std::function<void(int part, std::int64_t offset, std::span<std::byte> out)>;

/// Reads a dataset, from `first_byte` on, that is made of one run of bytes for each partition.
/// `starts` has where each run starts, and then the end.
[[nodiscard]] inline auto joined(std::vector<std::int64_t> starts, std::int64_t first_byte,
                                 ReadPart read) {
  return [starts = std::move(starts), first_byte, read = std::move(read)](
             std::int64_t offset, std::span<std::byte> out) {
    for (auto at = first_byte + offset; !out.empty();) {
      const auto next = std::ranges::upper_bound(starts, at);
      const auto size = std::min(std::ssize(out), *next - at);
      read(static_cast<int>(next - starts.begin() - 1), at - *(next - 1), out.first(size));
      at += size;
      out = out.subspan(size);
    }
  };
}

}  // namespace shardkeep
