#pragma once

#include <span>

#include "base/file.hpp"
#include "layout/region.hpp"

namespace shardkeep {

/// Bytes of a file whose write was reported done.
struct Written {
  Range bytes;
  std::uint64_t checksum = 0;
};

/// Reads them from storage, in large reads and several at a time. What is not there is an I/O
/// error. A network file system answers from its server only once the file's writers have closed
/// it.
void read_back(const fs::path& path, std::span<const Written> written);

}  // namespace shardkeep
