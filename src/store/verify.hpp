// Checks stored versions, with no MPI.
#pragma once

#include <set>
#include <vector>

#include <shardkeep/run.hpp>

#include "store/block_source.hpp"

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

/// The result of a check, with each damaged tensor named once.
[[nodiscard]] Verification verification_of(const VersionInfo& version, std::vector<Damage> damage);

[[nodiscard]] Damage damage_of(const Error& error);

}  // namespace shardkeep
