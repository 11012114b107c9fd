#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include <shardkeep/options.hpp>

#include "base/clock.hpp"
#include "policy/pace.hpp"

namespace shardkeep {

/// Applies `Every`. Steps and epochs give the same answers on all ranks, and the timer does not.
class Cadence {
 public:
  /// Rules that are out of range are `misuse`.
  static void check(const Every& every);

  explicit Cadence(const Every& every) : every_(every) {}

  /// Carries on after a restored step.
  void start_after(std::int64_t step, std::optional<std::int64_t> epoch);

  /// Whether a multiple of `steps` lies after the previous step and at or before this one.
  [[nodiscard]] bool reaches_multiple(std::int64_t step);
  /// The name of the snapshot that reaching this epoch calls for, or nothing.
  [[nodiscard]] std::string snapshot_due(std::optional<std::int64_t> epoch);

  /// The last one that was given or restored.
  [[nodiscard]] std::optional<std::int64_t> epoch() const { return epoch_; }

  /// True once for each time that a period runs out.
  [[nodiscard]] bool timer_rings(const Pace& pace);
  void note_save();

 private:
  Every every_;
  std::optional<std::int64_t> step_;
  std::optional<std::int64_t> epoch_;
  Stopwatch since_save_;
  bool rung_ = false;
};

}  // namespace shardkeep
