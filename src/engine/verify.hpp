// Checks stored versions, with no MPI.
#pragma once

#include <vector>

#include <shardkeep/run.hpp>

#include "engine/source.hpp"

namespace shardkeep {

/// One of several equal parts of the work.
struct Share {
  int index = 0;
  int count = 1;
};

/// Checks this share of the version's bytes. Failures other than damage are thrown.
[[nodiscard]] std::vector<Damage> find_damage(FolderSource& source, Share share,
                                              const Progress& progress);

/// The result of a check, with each damaged tensor named once.
[[nodiscard]] Verification verification_of(const VersionInfo& version, std::vector<Damage> damage);

[[nodiscard]] Damage damage_of(const Error& error);

}  // namespace shardkeep
