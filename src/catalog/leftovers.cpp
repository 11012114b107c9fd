#include "catalog/leftovers.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/folder.hpp"
#include "catalog/manifest.hpp"

namespace shardkeep {

void empty_partial(const fs::path& folder) {
  if (!is_real_folder(folder)) return;
  for (const auto& name : names_in(folder)) fs::remove_all(folder / name);
}

void delete_trash(const RunPaths& paths, Version version, const Log& log) {
  const fs::path folder = paths.version(version, Stage::trash);
  if (!is_real_folder(folder)) {
    remove_path(folder);
    return;
  }
  // The manifest goes last, so that it can tell our files from others after a crash as well.
  if (fs::exists(folder / manifest_name)) {
    try {
      for (const auto& [name, file] : read_manifest(folder).files) remove_path(folder / name);
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::damaged) throw;
      for (const auto& name : names_in(folder)) {
        if (is_data_file_name(name)) remove_path(folder / name);
      }
    }
    remove_path(folder / manifest_name);
  }

  const auto rest = names_in(folder);
  // NFS keeps a deleted file under such a name while a reader has it open.
  const auto is_held = [](const std::string& name) { return name.starts_with(".nfs"); };
  if (rest.empty()) {
    remove_path(folder);
  } else if (std::ranges::none_of(rest, is_held)) {
    rename_path(folder, paths.version(version, Stage::leftovers));
    log.warning("version {} is pruned; files that shardkeep did not make are now in {}", version,
                paths.version(version, Stage::leftovers).string());
  }
}

}  // namespace shardkeep
