#include "catalog/pruner.hpp"

#include "base/clock.hpp"
#include "base/error.hpp"
#include "base/folder.hpp"
#include "catalog/debris.hpp"
#include "catalog/marks.hpp"
#include "catalog/retention.hpp"

namespace shardkeep {

bool Pruner::try_to_remove(Version version, const std::function<void()>& removal) {
  try {
    removal();
    return true;
  } catch (...) {
    const Error error = current_error();
    if (!failure_) failure_ = error;
    if (told_of_removal_.insert(version).second)
      log_.warning("version {} could not be deleted, and still takes space: {}", version,
                   error.what());
    return false;
  }
}

std::vector<Listing> Pruner::listings() {
  const Marks marks = read_marks(catalog_.paths());
  std::map<Version, Listing> known;
  std::vector<Listing> result;
  for (const Version version : catalog_.versions()) {
    Listing listing{.version = version, .problem = "damaged"};
    if (const auto cached = listings_.find(version); cached != listings_.end()) {
      listing = known[version] = cached->second;
    } else {
      try {
        listing = known[version] = listing_of(catalog_.load_version(version).manifest);
      } catch (const Error& error) {
        log_.debug("retention passes over version {}: {}", version, error.what());
      }
    }
    place_listing(catalog_.history(), marks, listing);
    result.push_back(std::move(listing));
  }
  listings_ = std::move(known);
  return result;
}

void Pruner::forget(Version version) {
  listings_.erase(version);
  if (whole_ == version) whole_ = 0;
}

bool Pruner::needs_verifying(const std::vector<Listing>& all,
                             const std::vector<Version>& removed) const {
  const auto is_fallback = [&](const Listing& one) {
    return !one.current && !one.abandoned && one.problem.empty() &&
           !std::ranges::binary_search(removed, one.version);
  };
  return !removed.empty() && whole_ != catalog_.history().current &&
         std::ranges::none_of(all, is_fallback);
}

std::optional<Located> Pruner::unverified_survivor(const Keep& keep) {
  const auto all = listings();
  if (!needs_verifying(all, expired(all, keep, wall_seconds()))) return std::nullopt;
  return catalog_.load_version(catalog_.history().current);
}

std::vector<Version> Pruner::prune(const Keep& keep) {
  failure_.reset();
  if (keeps_everything(keep)) return {};
  lock_.require_still_ours();
  std::vector<Version> versions;
  {
    const PruningNotice notice(catalog_.paths());
    const auto all = listings();
    if (lacks_best_metric(all, keep) && !std::exchange(told_of_metric_, true)) {
      log_.warning("keep.best names the metric {:?}, which no version has so far",
                   keep.best->metric);
    }
    const auto removed = expired(all, keep, wall_seconds());
    if (needs_verifying(all, removed)) return {};
    for (const Version version : removed) {
      const auto rename = [&] {
        rename_path(catalog_.paths().version(version),
                    catalog_.paths().version(version, Stage::trash));
      };
      if (try_to_remove(version, rename)) versions.push_back(version);
    }
  }
  if (versions.empty()) return {};
  // A version must not come back after a power loss with some of its files gone.
  sync_folder(catalog_.paths().versions());
  empty_trash();
  tidy_marks(catalog_.paths());
  return versions;
}

void Pruner::empty_trash() {
  for (const auto [version, stage] : catalog_.paths().version_folders()) {
    if (stage == Stage::trash)
      try_to_remove(version, [&] { delete_trash(catalog_.paths(), version, log_); });
  }
}

}  // namespace shardkeep
