#pragma once

#include <cstdint>

namespace shardkeep {

/// The least of the free memory, the limits of this process's cgroups and, for memory that is
/// `shared`, the room in /dev/shm.
[[nodiscard]] std::int64_t available_memory(bool shared);

}  // namespace shardkeep
