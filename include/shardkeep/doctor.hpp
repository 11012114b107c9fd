#pragma once

#include <mpi.h>

#include <filesystem>
#include <string>
#include <vector>

namespace shardkeep {

struct Finding {
  enum class Level { fine, limited, broken };

  std::string topic{};
  Level level = Level::fine;
  std::string detail{};
};

/// Collective. Tries what shardkeep needs of this MPI, this HDF5 and the file system of `folder`,
/// which must exist. It works in a folder of its own there, and removes that. Rank 0 gets the
/// result.
[[nodiscard]] std::vector<Finding> examine(MPI_Comm comm, const std::filesystem::path& folder);

}  // namespace shardkeep
