#include "catalog/snapshots.hpp"

#include "base/error.hpp"
#include "base/folder.hpp"
#include "base/text.hpp"
#include "catalog/stats.hpp"

namespace shardkeep {

void check_snapshot_name(const std::string& name) {
  if (name.find_first_not_of("+-0123456789") == std::string::npos || name.starts_with("step=") ||
      name.find_first_of("@/") != std::string::npos || !is_utf8(name) ||
      escape_file_name(name).size() > 200) {
    fail(ErrorKind::misuse,
         "{:?} cannot name a snapshot: a name is up to 200 bytes, is not a number, does not start "
         "with step=, and has no @ or /",
         name);
  }
}

void link_data_files(const Located& version, const fs::path& folder) {
  for (const auto& [file, facts] : version.manifest.files)
    link_or_copy(version.folder / file, folder / file);
}

void make_snapshot(const Catalog& run, const Located& version, const std::string& name) {
  build_snapshot(run, version, name,
                 [&](const fs::path& folder) { link_data_files(version, folder); });
}

void build_snapshot(const Catalog& run, const Located& version, const std::string& name,
                    const std::function<void(const fs::path&)>& fill) {
  const RunPaths& paths = run.paths();
  check_snapshot_name(name);
  if (fs::exists(fs::symlink_status(paths.snapshot(name)))) {
    fail_at(paths.snapshot(name), ErrorKind::misuse, "there is a snapshot of this name already");
  }
  const fs::path partial = paths.partial_snapshot();
  make_folders(paths.snapshots());
  fs::remove_all(partial);
  claim_folder(partial);
  fill(partial);
  write_file(partial / manifest_name, version.text);
  const Manifest& manifest = version.manifest;
  const auto& aligned = run.aligned_stats();
  if (aligned && aligned->file && aligned->file->size() == aligned->bytes &&
      version.folder == paths.version(run.history().current) && fs::exists(paths.stats())) {
    link_or_copy(paths.stats(), partial / stats_name);
  } else {
    write_file(partial / stats_name, stats_up_to(stats_home(version), manifest.version,
                                                 manifest.abandoned, manifest.stats));
  }
  sync_folder(partial);
  rename_path(partial, paths.snapshot(name));
  sync_folder(paths.snapshots());
}

std::string make_due_snapshot(const Catalog& run, const Located& version) {
  const Manifest& manifest = version.manifest;
  const RunPaths& paths = run.paths();
  if (manifest.snapshot.empty()) return {};
  for (const auto& name :
       {manifest.snapshot, fmt::format("{}_v{}", manifest.snapshot, manifest.version)}) {
    if (!fs::exists(fs::symlink_status(paths.snapshot(name)))) {
      make_snapshot(run, version, name);
      return name;
    }
    const auto there = sound_manifest(paths.snapshot(name));
    if (there && there->id == manifest.id) break;
  }
  return {};
}

RunPaths stats_home(const Located& version) {
  const fs::path parent = version.folder.parent_path();
  const RunPaths run(parent.parent_path(), version.storage);
  return parent == run.versions() ? run : RunPaths(version.folder, version.storage);
}

}  // namespace shardkeep
