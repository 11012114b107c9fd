#include "store/folder/folder_tier.hpp"

namespace shardkeep {

std::optional<Located> share_version(Comm& comm, std::string_view phase,
                                     const std::function<std::optional<Located>()>& find) {
  auto shared = comm.from_root(phase, [&]() -> std::optional<std::pair<std::string, Manifest>> {
    auto found = find();
    if (!found) return std::nullopt;
    const fs::path folder =
        found->storage->is_remote() ? found->folder : fs::absolute(found->folder);
    return std::pair{folder.string(), std::move(found->manifest)};
  });
  if (!shared) return std::nullopt;
  return Located{shared->first, {}, std::move(shared->second)};
}

std::vector<Candidate> FolderTier::list(Comm& comm, const History& history) {
  const auto saves = comm.from_root("restore: list the versions", [&] {
    const Catalog copy = catalog();
    std::vector<std::pair<Version, std::string>> found;
    if (copy.is_single_version()) return found;
    for (const Version version : copy.versions()) {
      if (history.is_live(version)) found.emplace_back(version, std::to_string(version));
    }
    for (const auto& name : paths_.snapshot_names()) {
      const auto manifest = sound_manifest(paths_.snapshot(name), paths_.storage());
      if (manifest && manifest->run_id == history.run_id && manifest->version <= history.current &&
          !history.abandoned.contains(manifest->version)) {
        found.emplace_back(manifest->version, name);
      }
    }
    return found;
  });
  std::vector<Candidate> candidates;
  candidates.reserve(saves.size());
  for (const auto& [version, selector] : saves) candidates.push_back({version, selector, this});
  return candidates;
}

std::shared_ptr<BlockSource> FolderTier::open(Comm& comm, const Candidate& save) {
  auto version = share_version(comm, "read the manifest", [&] { return find(save.selector); });
  if (!version) return nullptr;
  version->storage = paths_.storage();
  return std::make_shared<FolderSource>(std::move(*version));
}

std::shared_ptr<BlockSource> FolderTier::open_copy(Comm& comm, const Manifest& manifest) const {
  const std::string folder = comm.broadcast(paths_.version(manifest.version).string());
  return std::make_shared<FolderSource>(Located{folder, {}, manifest, paths_.storage()});
}

}  // namespace shardkeep
