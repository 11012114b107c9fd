#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "catalog/stats_seal.hpp"
#include "catalog/version_set.hpp"

namespace shardkeep {

inline constexpr std::int64_t max_history_bytes = std::int64_t{16} << 20;

/// The authority on a run. Replacing its file is what commits a save or a switch.
struct History {
  std::string run_id;
  std::int64_t sequence = 0;  ///< Rises by one whenever the current version changes.
  Version current = 0;        ///< 0 until the first commit.
  std::string current_id;
  Version highest = 0;   ///< No number up to it is issued again.
  VersionSet abandoned;  ///< Left behind by a switch, or never committed.
  VersionSet damaged;    ///< Found damaged by a restore, and kept for inspection.
  /// The token of each writer that has changed the run, by the sequence of its first change. It
  /// shows whether one copy of the run leads to another.
  std::map<std::int64_t, std::string> writers;
  /// Of all lines that lead up to the current version. It is unknown from a switch to the next
  /// save.
  std::optional<StatsSeal> stats;

  /// Whether the version counts for retention and fallback.
  [[nodiscard]] bool is_live(Version version) const {
    return version <= current && !abandoned.contains(version) && !damaged.contains(version);
  }
  bool operator==(const History&) const = default;
};

[[nodiscard]] std::string history_text(const History& history);
[[nodiscard]] History parse_history(std::string_view text);

}  // namespace shardkeep
