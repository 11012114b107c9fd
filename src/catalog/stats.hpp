// `stats.jsonl`. A line belongs to the version that it is stamped with, so what a crash or a switch
// has cut off can always be told from the history alone.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/log.hpp"
#include "catalog/history.hpp"
#include "catalog/lock.hpp"

namespace shardkeep {

inline constexpr std::int64_t max_stats_bytes = std::int64_t{16} << 30;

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

  /// For a local save, and back.
  [[nodiscard]] const std::string& lines() const { return lines_; }
  void assign(std::string lines) { lines_ = std::move(lines); }

  [[nodiscard]] std::string stamped(Version version) const;

 private:
  std::string lines_;  // Each lacks its start, up to the stamp.
  bool resumed_ = false;
};

/// The start of a `stats.jsonl` that has exactly the lines up to some version, and so need not be
/// parsed. The file is only appended to or replaced, so these bytes never change.
struct AlignedStats {
  std::shared_ptr<const File> file;  ///< Null if there is none.
  std::int64_t bytes = 0;

  /// All that the file has now.
  [[nodiscard]] static AlignedStats of(const RunPaths& paths);
  /// Whether these lines start with those of `earlier`.
  [[nodiscard]] bool continues(const AlignedStats& earlier) const;
  [[nodiscard]] std::string read_from(std::int64_t offset) const;
};

/// Appends and syncs. The cost does not depend on what is there.
void append_stats(const WriterLock& lock, std::string_view lines);

/// Moves the lines to a new file of the same name, which no one else has open or linked.
void detach_stats(const WriterLock& lock);

/// Leaves in `stats.jsonl` exactly the lines that lead up to the current version. The rest go to
/// `stats.abandoned.jsonl`, from where a switch can bring them back.
void align_stats(const WriterLock& lock, const History& history, const Log& log);

/// The lines that lead up to a version, given the versions that were abandoned as of it. A `log` is
/// warned of lines that cannot be read.
[[nodiscard]] std::string stats_up_to(const RunPaths& paths, Version version,
                                      const VersionSet& abandoned, const Log* log = nullptr);

/// The objects in such lines.
[[nodiscard]] std::vector<Json> parse_stats(std::string_view lines);

}  // namespace shardkeep
