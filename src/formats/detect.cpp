#include "formats/detect.hpp"

#include "catalog/paths.hpp"

namespace shardkeep {

std::string first_bytes_of(const fs::path& file) {
  const File open = File::open_to_read(fs::canonical(file));
  std::string start(std::min<std::int64_t>(open.size(), 16), ' ');
  open.read(0, std::as_writable_bytes(std::span(start)));
  return start;
}

bool may_be_model_folder(const fs::path& path) {
  return fs::is_directory(path) && !fs::exists(RunPaths(path).history()) &&
         !fs::exists(path / manifest_name);
}

bool is_torch_source(const fs::path& path) {
  if (may_be_model_folder(path))
    return fs::exists(path / "pytorch_model.bin") ||
           fs::exists(path / "pytorch_model.bin.index.json");
  if (!fs::is_regular_file(path)) return false;
  const std::string start = first_bytes_of(path);
  return start.starts_with("PK\3\4") || start.starts_with("\x80") ||
         path.native().ends_with(".bin.index.json");
}

}  // namespace shardkeep
