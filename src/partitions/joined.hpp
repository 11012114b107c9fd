#pragma once

#include <functional>
#include <span>
#include <vector>

#include "layout/pieces.hpp"

namespace shardkeep {

using ReadPart = std::function<void(int part, std::int64_t offset, std::span<std::byte> out)>;

/// Reads a dataset, from `first_byte` on, that is made of one run of bytes for each partition.
/// `starts` has where each run starts, and then the end.
[[nodiscard]] inline auto joined(std::vector<std::int64_t> starts, std::int64_t first_byte,
                                 ReadPart read) {
  return [starts = std::move(starts), first_byte, read = std::move(read)](
             std::int64_t offset, std::span<std::byte> out) {
    for_each_part(starts, first_byte + offset, out, read);
  };
}

}  // namespace shardkeep
