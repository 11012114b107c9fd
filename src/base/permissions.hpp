#pragma once

#include "base/file.hpp"

namespace shardkeep {

/// Creates a file with the mode and access list of `model`, and with its owner and group where that
/// is allowed. No one else can open it at any moment who cannot open `model`. Without such a file
/// it gets the usual mode. `path` must not exist.
[[nodiscard]] File create_like(const fs::path& path, const fs::path& model);

}  // namespace shardkeep
