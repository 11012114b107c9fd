// The one search for the save that a job or a reader goes on from.
#pragma once

#include "store/local/local_tier.hpp"

namespace shardkeep {

/// Where to look, in the order of preference.
struct Search {
  LocalTier* slots = nullptr;
  std::shared_ptr<FolderTier> folder{};         ///< It has the run's history.
  std::vector<std::shared_ptr<Tier>> copies{};  ///< Other places for the same versions.
  std::string selector{};                       ///< If it names a version, no other is tried.
  bool check_slots = false;                     ///< Read each local save once before it is used.
  /// A version's blocks must all come from one place, which a later save can link them from.
  bool needs_one_place = false;
};

/// Collective. Gives `use` the newest save, and then the next for as long as one is `damaged`: the
/// local saves that count, the current version, and the older versions and snapshots, but never
/// one that was abandoned. Each version is tried in one tier after the other. Any other error ends
/// the search. Nothing if the run has never saved.
std::optional<Found> find_newest(Comm& comm, const Search& search,
                                 const std::function<void(const Found&)>& use, const Log& log);

}  // namespace shardkeep
