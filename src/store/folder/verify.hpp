// Checks stored versions, with no MPI.
#pragma once

#include <set>
#include <vector>

#include <shardkeep/run.hpp>

#include "catalog/pruner.hpp"
#include "store/folder/folder_source.hpp"

namespace shardkeep {

/// One of several equal parts of the work.
struct Share {
  int index = 0;
  int count = 1;
};

/// Checks this share of the version's bytes. Failures other than damage are thrown.
[[nodiscard]] std::vector<Damage> find_damage(FolderSource& source, Share share,
                                              const Progress& progress);

/// The same for some files of a version on the file system.
[[nodiscard]] std::vector<Damage> find_damage_in(const fs::path& folder, const Manifest& manifest,
                                                 const std::set<std::string>& files, Share share);
/// The same, and throws the first damage.
void require_whole(const fs::path& folder, const Manifest& manifest,
                   const std::set<std::string>& files, Share share);

/// Throws unless this share of a version is whole in storage, whatever caches have.
void require_stored_whole(const Located& version, Share share);
/// The same for a `Pruner`'s survivor.
void verify_survivor(const Located& version, Share share);
/// Prunes, and verifies a survivor first if there is one.
std::vector<Version> verify_and_prune(Pruner& pruner, const Keep& keep);

/// Finds the version that `verify` is to check. Damage to the history, the stats or the manifest
/// goes into `damage`, and in the last case there is no version.
[[nodiscard]] std::optional<Located> locate_to_verify(const RunPaths& run,
                                                      const std::string& selector,
                                                      std::vector<Damage>& damage);

/// The result of a check, with each damaged tensor named once.
[[nodiscard]] Verification verification_of(const VersionInfo& version, std::vector<Damage> damage);

}  // namespace shardkeep
