// What kind of file system a path is on, and how that has laid a file out.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

namespace shardkeep {

enum class FileSystemKind {
  local_disk,  ///< ext4 or XFS, where one cache serves all and direct I/O is known to beat it.
  memory,
  nfs,
  lustre,
  fuse,
  other,
};

[[nodiscard]] FileSystemKind kind_of_file_system(const std::filesystem::path& path);
[[nodiscard]] FileSystemKind kind_of_file_system(int descriptor);

struct Stripes {
  std::int64_t count = 0;  ///< Both are 0 for a layout of several parts.
  std::int64_t bytes = 0;
};

/// Nothing unless the file is on Lustre.
[[nodiscard]] std::optional<Stripes> stripes_of(const std::filesystem::path& file);

}  // namespace shardkeep
