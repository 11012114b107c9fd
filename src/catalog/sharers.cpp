#include "catalog/sharers.hpp"

#include <sys/stat.h>

#include "base/error.hpp"
#include "base/folder.hpp"

namespace shardkeep {
namespace {

/// Sharing is only told to people, so a folder of another user's that cannot be listed has none.
template <class List>
auto listed_or_empty(List list) -> decltype(list()) {
  try {
    return list();
  } catch (const Error&) {
    return {};
  }
}

/// The size of each data file that has several names, by its inode.
std::map<ino_t, std::int64_t> linked_files_in(const fs::path& folder) {
  std::map<ino_t, std::int64_t> files;
  for (const std::string& name : listed_or_empty([&] { return names_in(folder); })) {
    struct stat status{};
    if (is_data_file_name(name) && lstat((folder / name).c_str(), &status) == 0 &&
        status.st_nlink > 1)
      files[status.st_ino] = status.st_size;
  }
  return files;
}

}  // namespace

std::vector<Sharer> sharers_of(const Located& version, const Catalog& run) {
  if (version.storage->is_remote()) return {};
  const auto ours = linked_files_in(version.folder);
  if (ours.empty()) return {};
  // The folder of one version lies two below its run, if it is still in one.
  const RunPaths paths =
      run.is_single_version() ? RunPaths(version.folder.parent_path().parent_path()) : run.paths();
  std::vector<Sharer> sharers;
  const auto compare = [&](const fs::path& folder, Sharer other) {
    if (folder == version.folder) return;
    for (const auto& [inode, bytes] : linked_files_in(folder))
      other.bytes += ours.contains(inode) ? bytes : 0;
    if (other.bytes > 0) sharers.push_back(std::move(other));
  };
  for (const auto [number, stage] : listed_or_empty([&] { return paths.version_folders(); })) {
    if (stage == Stage::whole) compare(paths.version(number), {.version = number});
  }
  for (const std::string& name : listed_or_empty([&] { return paths.snapshot_names(); }))
    compare(paths.snapshot(name), {.snapshot = name});
  return sharers;
}

}  // namespace shardkeep
