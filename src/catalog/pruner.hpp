#pragma once

#include <map>
#include <set>

#include "catalog/catalog.hpp"
#include "catalog/lock/lock.hpp"

namespace shardkeep {

/// Deletes the versions of a locked run that retention no longer keeps.
class Pruner {
 public:
  Pruner(const Catalog& catalog, const WriterLock& lock, Log log)
      : catalog_(catalog), lock_(lock), log_(std::move(log)) {}

  /// Storage may have lost bytes of a file and reported success. So a file that all versions which
  /// are left depend on must be read before the last without it goes. If `prune` is waiting for
  /// that, this returns the current version with only those files: all, if it would be left alone.
  [[nodiscard]] std::optional<Located> unverified_survivor(const Keep& keep);
  void note_whole(const Manifest& survivor) { whole_ = known_of(survivor).files; }

  /// Returns the numbers of those that it removed. One that cannot be deleted is a warning, and is
  /// tried again when another is removed, and by the next writer.
  std::vector<Version> prune(const Keep& keep);
  /// The first such failure of the last prune.
  [[nodiscard]] const std::optional<Error>& failure() const { return failure_; }
  /// Deletes what is left of versions that have been removed.
  void empty_trash();

  /// What the version's manifest says, or nothing if that cannot be read.
  [[nodiscard]] std::optional<Summary> summary_of(Version version);

  /// Once the job has logged this metric for a step, earlier versions no longer wait for it.
  void follow_metric(std::string metric) { metric_ = std::move(metric); }
  /// These lines of stats are stored, and their scores attached.
  void note_stats(std::string_view lines);
  void note_switch() { scored_step_.reset(); }

  void note_commit(const Manifest& manifest);
  /// The version's folder is about to be replaced.
  void forget(Version version);

 private:
  using Files = std::set<std::string>;  ///< By the names under which they are linked.
  struct Known {
    Summary listing;
    Files files;
  };

  [[nodiscard]] static Known known_of(const Manifest& manifest);
  /// Returns whether `removal` worked.
  bool try_to_remove(Version version, const std::function<void()>& removal);
  [[nodiscard]] std::vector<Summary> listings();
  void warn_of_waiting(const std::vector<Summary>& all, const Keep& keep);
  void warn_of_backlog(const std::vector<Summary>& all, const Keep& keep);
  /// What must be verified before the `removed` versions go, unless that is nothing or is done.
  [[nodiscard]] std::optional<Files> files_to_verify(const std::vector<Summary>& all,
                                                     const std::vector<Version>& removed) const;

  const Catalog& catalog_;
  const WriterLock& lock_;
  Log log_;
  std::optional<Files> whole_;  // Verified since the last commit.
  std::string metric_;
  std::optional<std::int64_t> scored_step_;
  bool told_of_missed_scores_ = false;
  std::size_t waiting_to_tell_of_ = 4;
  std::size_t backlog_to_tell_of_ = 8;
  std::set<Version> told_of_removal_;
  std::optional<Error> failure_;
  std::map<Version, Known> known_;  // Manifests never change, so each is read once.
};

}  // namespace shardkeep
