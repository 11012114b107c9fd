// Tells what kind of source a path is.
#pragma once

#include "base/file.hpp"

namespace shardkeep {

/// Whether it is a folder, and not a run or a version, which may have exports in it.
[[nodiscard]] bool may_be_model_folder(const fs::path& path);

/// The first bytes of a file, by which its format is told.
[[nodiscard]] std::string first_bytes_of(const fs::path& file);

/// Whether it is a `torch.save` file, or a folder whose weights are in such files.
[[nodiscard]] bool is_torch_source(const fs::path& path);

}  // namespace shardkeep
