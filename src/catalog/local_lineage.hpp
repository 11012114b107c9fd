// Which local saves a run may go on from. Slots outlive jobs and lie on hosts that a job may never
// see again, so they cannot be revoked. The run folder says which of them count.
#pragma once

#include <map>
#include <set>
#include <span>

#include "base/clock.hpp"
#include "catalog/run_writer.hpp"

namespace shardkeep {

/// Names a local save, and its place in the run.
struct LocalLabel {
  std::string id{};
  std::string branch{};  ///< New for each job, and after each restore.
  /// The save whose crashes count for this one: itself, or the one that it was made to replace.
  std::string origin{};
  std::int64_t serial = 0;    ///< Above that of each local save that it descends from.
  std::int64_t sequence = 0;  ///< These three are the history's.
  Version parent = 0;
  std::string parent_id{};
  std::string pending_id{};  ///< Of the version that was being written meanwhile, if one was.
  std::int64_t step = 0;
  int ranks = 0;
  double time_seconds = 0;

  static auto fields(auto& self) {
    return std::tie(self.id, self.branch, self.origin, self.serial, self.sequence, self.parent,
                    self.parent_id, self.pending_id, self.step, self.ranks, self.time_seconds);
  }
};

/// Whether a save has steps that follow the current version.
[[nodiscard]] bool descends(const LocalLabel& save, const History& history);

/// Keeps `local.json` for the run's writer. A failure to write that is a warning.
class LocalLineage {
 public:
  /// After so many resumes from a save that led to no newer one, it is taken to be their cause.
  static constexpr int max_crashes = 2;

  LocalLineage(const RunWriter& writer, Log log);

  /// Why the run cannot go on from a save, or nothing.
  [[nodiscard]] std::string objection(const LocalLabel& save) const;
  /// Whether the save went on to become the current version.
  [[nodiscard]] bool is_current(const LocalLabel& save) const {
    return save.id == writer_.history().current_id;
  }

  /// A save is about to be loaded. That counts as a crash until `note_clean_end`.
  void note_attempt(const LocalLabel& save);
  /// The state is now that of the first of these saves, which descends from the others; or with
  /// none, that of no local save. With `replace`, the next save only stands in for it.
  void start_from(std::span<const LocalLabel> saves, bool replace);
  /// Training goes on, and so abandons all other saves. It is for every step.
  void go_on();
  void note_clean_end();

  /// It touches no file. While the save `pending` is becoming a version, it leaves the writer
  /// alone.
  [[nodiscard]] LocalLabel next_label(const VersionInfo& save, const LocalLabel* pending);

 private:
  /// Returns whether it worked.
  bool store();

  const RunWriter& writer_;
  Log log_;

  // These are stored.
  std::string branch_;
  std::set<std::string> ancestors_;     // Saves of other branches that this one descends from.
  std::map<std::string, int> crashes_;  // By origin.

  std::vector<LocalLabel> start_;
  bool has_gone_on_ = false;
  std::optional<Stopwatch> since_failure_;  // To store the branch.
  std::string attempted_;                   // The origin of what was last loaded.
  std::string inherited_origin_;
  std::int64_t serial_ = 0;
};

}  // namespace shardkeep
