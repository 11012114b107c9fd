#pragma once

#include <atomic>
#include <optional>

#include "catalog/requests.hpp"
#include "catalog/run_writer.hpp"
#include "comm/step_consensus.hpp"
#include "policy/batch_job.hpp"
#include "policy/cadence.hpp"
#include "policy/signals.hpp"

namespace shardkeep {

/// Turns what this rank hears from outside the training loop into flags for the consensus: calls,
/// signals, commands and the clock. Nothing here is collective. `writer` is null but on rank 0.
class Triggers {
 public:
  using Flags = StepConsensus::Flags;
  static constexpr Flags save = 1;
  static constexpr Flags failure = 2;
  static constexpr Flags disagreement = 4;
  static constexpr Flags any_stop = 0xF0;
  [[nodiscard]] static constexpr Flags stop(StopCause cause) {
    return 8 << static_cast<int>(cause);
  }

  /// Options that are out of range are `misuse`. `delay` is the consensus's.
  Triggers(const Stop& options, const BatchJob& job, int delay, Log log);

  /// From any thread.
  void request(Flags flags) { requested_ |= flags; }

  /// What has come since the last call. It is for every step, so it looks at files only at times.
  [[nodiscard]] Flags take(const RunWriter* writer, const Pace& pace, bool save_in_flight);
  /// The same, looking at the files now, and not at the clock.
  [[nodiscard]] Flags take_now(const RunWriter* writer);
  [[nodiscard]] bool take_request(const RunWriter* writer, Request request) const;

  /// The result of the step at which these flags have stopped the job.
  [[nodiscard]] Stepped verdict(Flags flags, std::int64_t step) const;

 private:
  [[nodiscard]] Flags take_local();
  [[nodiscard]] Flags read_clock(const Pace& pace, bool save_in_flight);

  int delay_;
  Log log_;
  std::optional<SignalWatch> signals_;
  std::atomic<Flags> requested_ = 0;
  Stopwatch since_look_;
  std::optional<double> deadline_;      // The job's end, less the margin.
  std::optional<double> measure_time_;  // When to save, if only to learn how long that takes.
};

}  // namespace shardkeep
