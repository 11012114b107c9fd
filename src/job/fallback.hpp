#pragma once

#include <optional>

#include <shardkeep/state.hpp>

#include "base/log.hpp"
#include "engine/restore.hpp"

namespace shardkeep {

/// Collective. How an address splits depends on the file system, so rank 0 decides.
[[nodiscard]] Address share_address(Comm& comm, const std::string& text);

struct Found {
  Restored restored;
  std::string selector;  ///< What stood in for a damaged current version.
};

/// Collective. Restores what an address names, or nothing if it names no version and the run has
/// never saved. Where the current version is meant and is damaged, it tries the older versions and
/// snapshots, newest first, and never one that was abandoned. Any other error ends the search.
[[nodiscard]] std::optional<Found> restore_newest(Comm& comm, std::string_view phase,
                                                  const Address& address, const State& state,
                                                  Selection selection, Scratch& scratch,
                                                  const Log& log);

}  // namespace shardkeep
