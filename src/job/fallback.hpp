#pragma once

#include <optional>

#include <shardkeep/state.hpp>

#include "base/log.hpp"
#include "engine/restore.hpp"

namespace shardkeep {

/// Where a restore looks.
struct Search {
  RunPaths run;
  std::string selector{};
  /// For a job's own run: another copy of it, and on rank 0 the folder under the later history.
  std::optional<RunPaths> bucket{};
  const Catalog* own = nullptr;
  fs::path safetensors{};  ///< If that is what the address names.
};

/// Collective. How an address splits depends on the file system, so rank 0 decides.
[[nodiscard]] Search share_address(Comm& comm, const std::string& text, const S3& s3);

struct Found {
  Restored restored;
  std::string selector;  ///< What stood in for a damaged current version.
  bool in_bucket = false;
};

/// Collective. Restores what an address names, or nothing if it names no version and the run has
/// never saved. Where the current version is meant and is damaged, it tries the older versions and
/// snapshots, newest first, and never one that was abandoned. Each is tried in the folder and then
/// in the bucket. Any other error ends the search.
[[nodiscard]] std::optional<Found> restore_newest(Comm& comm, std::string_view phase,
                                                  const Search& search, const State& state,
                                                  Selection selection, Scratch& scratch,
                                                  const Log& log);

}  // namespace shardkeep
