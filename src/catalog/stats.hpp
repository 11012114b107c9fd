// `stats.jsonl`. A line belongs to the version that it is stamped with, so what a crash or a switch
// has cut off can always be told from the history alone.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "base/log.hpp"
#include "catalog/history.hpp"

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
  int alignment = 0;  ///< How often the writer has aligned the file. In between, it only grows.

  /// Whether these lines start with those of `earlier`.
  [[nodiscard]] bool continues(const AlignedStats& earlier) const;
  [[nodiscard]] std::string read_from(std::int64_t offset) const;
};

struct DividedStats {
  std::string live;
  std::string rest;
  bool is_as_stored = false;
  bool seal_holds = false;  ///< For the `live` lines.
};

/// Both files of a run, divided anew: the lines that lead up to a version, given the versions that
/// were abandoned as of it, and the rest. Lines for which the `seal` holds need not be parsed. A
/// `log` is warned of lines that cannot be read, and of a seal that does not hold.
[[nodiscard]] DividedStats divide_stats(const RunPaths& paths, Version version,
                                        const VersionSet& abandoned,
                                        const std::optional<StatsSeal>& seal, const Log* log);

/// The `own` lines, and the `other` ones of the versions that those lack.
[[nodiscard]] std::string merged_stats(std::string_view own, std::string_view other);

/// The `live` lines of those.
[[nodiscard]] std::string stats_up_to(const RunPaths& paths, Version version,
                                      const VersionSet& abandoned,
                                      const std::optional<StatsSeal>& seal = {},
                                      const Log* log = nullptr);

/// The objects in such lines.
[[nodiscard]] std::vector<Json> parse_stats(std::string_view lines);

/// Calls `visit(step, line)` for each of such lines, without parsing their metrics.
void for_each_step(std::string_view lines,
                   const std::function<void(std::int64_t, std::string_view)>& visit);

}  // namespace shardkeep
