#pragma once

#include <optional>

#include "base/clock.hpp"

namespace shardkeep {

/// The time from the start of one save to the next that loses least, in saving and in work done
/// again. It is the higher-order estimate of J. T. Daly (2006).
[[nodiscard]] double daly_period(double cost_seconds, double mtbf_seconds);

/// How long this job's steps and saves take.
class Pace {
 public:
  void start_step();
  /// Ends a step and starts the next.
  void end_step();
  /// Time that belongs to no step.
  void leave_out(double seconds) { left_out_seconds_ += seconds; }
  /// A save has kept the training still for so long.
  void note_stall(double seconds);
  /// A save has taken so long in all. Zero says nothing.
  void note_save(double seconds);

  [[nodiscard]] bool knows_saves() const { return longest_save_seconds_ > 0; }
  /// How long a stop may take that comes into effect `delay` steps after the next one.
  [[nodiscard]] double seconds_to_stop(int delay, bool save_in_flight) const;
  [[nodiscard]] double best_period(double mtbf_seconds) const;

 private:
  std::optional<Stopwatch> step_;
  double left_out_seconds_ = 0;
  double longest_step_seconds_ = 0;
  double stall_seconds_ = 0;
  double last_save_seconds_ = 0;
  double longest_save_seconds_ = 0;
};

}  // namespace shardkeep
