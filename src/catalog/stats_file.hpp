#pragma once

#include "catalog/lock/lock.hpp"
#include "catalog/stats.hpp"

namespace shardkeep {

/// `stats.jsonl` as the run's writer keeps it. While the file has the length that its seal says, no
/// old line is read.
class StatsFile {
 public:
  StatsFile(const WriterLock& lock, Log log) : lock_(lock), log_(std::move(log)) {}

  /// The history has changed. If it has a seal, the file may have just those lines.
  void expect(const std::optional<StatsSeal>& seal) { seal_ = seal; }
  /// The next alignment takes these lines, which are another copy's.
  void take_next(DividedStats lines) { taken_ = std::move(lines); }

  /// Leaves in the file exactly the lines that lead up to the current version. The rest go to
  /// `stats.abandoned.jsonl`, from where a switch can bring them back. `of_manifest` is the current
  /// version's seal, if that is at hand.
  [[nodiscard]] AlignedStats align(const History& history,
                                   const std::optional<StatsSeal>& of_manifest = {});
  /// Of what the last alignment has left.
  [[nodiscard]] StatsSeal seal() const { return seal_.value_or(StatsSeal()); }

  /// Appends and syncs.
  void append(std::string_view lines) const;
  /// Cuts off what has been appended since the last alignment, if that can be done.
  void take_back() const noexcept;
  /// Moves the lines to a new file of the same name, which no one else has open or linked.
  void detach() const;

 private:
  [[nodiscard]] AlignedStats as_it_is() const;
  void put(const fs::path& path, std::string_view text) const;

  const WriterLock& lock_;
  Log log_;
  std::optional<StatsSeal> seal_;
  std::optional<DividedStats> taken_;
  int alignment_ = 0;
};

}  // namespace shardkeep
