// `stats.jsonl`. A line belongs to the version that it is stamped with, so what a crash or a switch
// has cut off can always be told from the history alone.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/log.hpp"
#include "catalog/history.hpp"

namespace shardkeep {

/// Lines that wait for their version.
class UnsavedStats {
 public:
  /// `metrics` that is not an object, or cannot be stored, is `misuse`. An empty one adds no line.
  void add(std::int64_t step, std::optional<std::int64_t> epoch, const Json& metrics);
  /// Drops the lines, and marks the next as the first after a resume.
  void resume();
  /// Moves the lines of `later` behind these.
  void take_from(UnsavedStats& later);
  [[nodiscard]] bool empty() const { return lines_.empty(); }
  void clear() { lines_.clear(); }

  [[nodiscard]] std::string stamped(Version version) const;

 private:
  std::string lines_;  // Each lacks its start, up to the stamp.
  bool resumed_ = false;
};

/// Appends and syncs. The cost does not depend on what is there.
void append_stats(const RunPaths& paths, std::string_view lines);

/// Leaves in `stats.jsonl` exactly the lines that lead up to the current version. The rest go to
/// `stats.abandoned.jsonl`, from where a switch can bring them back.
void align_stats(const RunPaths& paths, const History& history);

void warn_of_unreadable_stats(const RunPaths& paths, const Log& log);

/// The lines that lead up to a version, given the versions that were abandoned as of it.
[[nodiscard]] std::string stats_up_to(const RunPaths& paths, Version version,
                                      const VersionSet& abandoned);

/// The objects in such lines.
[[nodiscard]] std::vector<Json> parse_stats(std::string_view lines);

}  // namespace shardkeep
