#pragma once

#include <filesystem>

namespace shardkeep {

/// A file that the binary wheel brings for the libraries inside it, which would otherwise look for
/// it where they were built. It is empty in any other build.
[[nodiscard]] std::filesystem::path bundled_file(const char* name);

}  // namespace shardkeep
