#include "store/tier.hpp"

namespace shardkeep {

std::vector<Tier::Save> Tier::list(const History& history) const {
  const Catalog copy = catalog();
  std::vector<Save> saves;
  if (copy.is_single_version()) return saves;
  for (const Version version : copy.versions()) {
    if (history.is_live(version)) saves.push_back({version, std::to_string(version)});
  }
  for (const auto& name : copy.paths().snapshot_names()) {
    const auto manifest = sound_manifest(copy.paths().snapshot(name), copy.paths().storage());
    if (manifest && manifest->run_id == history.run_id && manifest->version <= history.current &&
        !history.abandoned.contains(manifest->version)) {
      saves.push_back({manifest->version, name});
    }
  }
  return saves;
}

}  // namespace shardkeep
