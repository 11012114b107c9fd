#pragma once

#include <optional>

#include <shardkeep/state.hpp>

#include "base/log.hpp"
#include "engine/restore.hpp"
#include "job/search.hpp"

namespace shardkeep {

struct Found {
  Restored restored;
  std::string selector{};  ///< What stood in for a damaged current version.
  std::size_t tier = 0;
  Provenance provenance{};
};

/// For rank 0. Names the last good version, unless nothing has `diverged`.
void warn_if_diverged(const std::string& subject, const std::vector<std::string>& diverged,
                      const Search& search, const Log& log);

/// Collective. Restores what an address names, or nothing if it names no version and the run has
/// never saved. Where the current version is meant and is damaged, it tries the older versions and
/// snapshots, newest first, and never one that was abandoned. Each is tried in one tier after the
/// other. Any other error ends the search.
[[nodiscard]] std::optional<Found> restore_newest(Comm& comm, std::string_view phase,
                                                  const Search& search, const State& state,
                                                  Selection selection, Scratch& scratch,
                                                  const Log& log);

}  // namespace shardkeep
