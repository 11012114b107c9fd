#include "base/bundled.hpp"

#include <dlfcn.h>

namespace shardkeep {

std::filesystem::path bundled_file(const char* name) {
  static const char in_this_library = 0;
  Dl_info library{};
  if (dladdr(&in_this_library, &library) == 0) return {};
  auto file = std::filesystem::path(library.dli_fname).parent_path() / "bundled" / name;
  std::error_code ignored;
  return std::filesystem::exists(file, ignored) ? file : std::filesystem::path();
}

}  // namespace shardkeep
