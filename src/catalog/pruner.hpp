#pragma once

#include <map>
#include <set>

#include "catalog/catalog.hpp"
#include "catalog/lock.hpp"

namespace shardkeep {

/// Deletes the versions of a locked run that retention no longer keeps.
class Pruner {
 public:
  Pruner(const Catalog& catalog, const WriterLock& lock, Log log)
      : catalog_(catalog), lock_(lock), log_(std::move(log)) {}

  /// Storage may have lost bytes of a version and reported success. So the last one that is left
  /// must be read before the others go. This returns it, if `prune` is waiting for that.
  [[nodiscard]] std::optional<Located> unverified_survivor(const Keep& keep);
  void note_whole(Version version) { whole_ = version; }

  /// Returns the numbers of those that it removed. One that cannot be deleted is a warning, and is
  /// tried again when another is removed, and by the next writer.
  std::vector<Version> prune(const Keep& keep);
  /// The first such failure of the last prune.
  [[nodiscard]] const std::optional<Error>& failure() const { return failure_; }
  /// Deletes what is left of versions that have been removed.
  void empty_trash();

  void note_commit(const Manifest& manifest) { listings_[manifest.version] = listing_of(manifest); }
  /// The version's folder is about to be replaced.
  void forget(Version version);

 private:
  /// Returns whether `removal` worked.
  bool try_to_remove(Version version, const std::function<void()>& removal);
  [[nodiscard]] std::vector<Listing> listings();
  /// Whether the current version is not known to be whole, and a restore would have no other to
  /// fall back on once the `removed` ones are gone.
  [[nodiscard]] bool needs_verifying(const std::vector<Listing>& all,
                                     const std::vector<Version>& removed) const;

  const Catalog& catalog_;
  const WriterLock& lock_;
  Log log_;
  Version whole_ = 0;
  bool told_of_metric_ = false;
  std::set<Version> told_of_removal_;
  std::optional<Error> failure_;
  std::map<Version, Listing> listings_;  // Manifests never change, so each is read once.
};

}  // namespace shardkeep
