#pragma once

#include "base/file_system.hpp"
#include "catalog/lock/lock.hpp"
#include "comm/comm.hpp"

namespace shardkeep {

/// Collective. `misuse` unless every rank finds, under `run`, the folder that rank 0 has locked.
/// `lock` is null on the other ranks.
void require_shared(Comm& comm, const fs::path& run, const WriterLock* lock);

/// Collective. The profile that suits all ranks, by a file that has just been made in their folder.
[[nodiscard]] FileSystemProfile shared_profile(Comm& comm, const fs::path& file);

}  // namespace shardkeep
