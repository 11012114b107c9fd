#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include <shardkeep/options.hpp>

#include "policy/pace.hpp"

namespace shardkeep {

/// What a rank asks of a later step. All ranks get the union of theirs at the same step.
namespace vote {

using Votes = std::uint8_t;
inline constexpr Votes save = 1;
inline constexpr Votes failure = 2;
inline constexpr Votes disagreement = 4;
inline constexpr Votes any_stop = 0xF0;
[[nodiscard]] constexpr Votes stop(StopCause cause) { return 8 << static_cast<int>(cause); }

}  // namespace vote

/// Decides from steps, clocks and votes what a step does. It reads no clock and no file, and calls
/// no MPI. Given the same steps and votes, all ranks decide alike.
class SaveSchedule {
 public:
  struct Time {
    double steady_seconds = 0;
    double wall_seconds = 0;  ///< Since 1970.
  };
  enum class Action {
    none,
    save,
    stop,    ///< Save, wait for that, and leave the loop.
    report,  ///< A rank has an error to throw. What else is due stays so.
    save_locally,
  };

  /// Options that are out of range are `misuse`. `job_end_seconds` counts unless `stop` has an end.
  /// A vote takes effect `delay` steps later.
  SaveSchedule(const Every& every, const Stop& stop, std::optional<double> job_end_seconds,
               int delay, Time now, std::int64_t local_every_steps = 0);

  /// Carries on after a restored step.
  void start_after(std::int64_t step, std::optional<std::int64_t> epoch, Time now);
  /// That step came from a local save, by when the timer had run for `waited_seconds`. Without
  /// this, a job that fails more often than it makes versions would never make one.
  void start_after_local_save(double waited_seconds, bool save_due, bool local_save_due);
  /// How long the timer has run. It is for the rank that reads the clocks.
  [[nodiscard]] double waited_seconds(Time now) const;
  void end_local_saves() { local_every_steps_ = 0; }
  /// Reaching an epoch may make a snapshot due. Returns the last that was given or restored.
  std::optional<std::int64_t> reach_epoch(std::optional<std::int64_t> epoch);

  /// What the clocks call for, each once. Only one rank asks.
  [[nodiscard]] vote::Votes read_clocks(Time now, const Pace& pace, bool save_in_flight);
  /// What is due is remembered until it is done, since an error may come between.
  [[nodiscard]] Action decide(std::int64_t step, vote::Votes votes);

  /// A save starts, whatever for. Returns the name of the snapshot that it is to become, or
  /// nothing.
  [[nodiscard]] std::string start_save(Time now, bool by_decision);
  /// That save was not committed, so its snapshot is still due.
  void lose_save(const std::string& snapshot);
  /// The save of a stop is committed, and answers the `late` votes too.
  [[nodiscard]] Stepped finish_stop(vote::Votes late);

 private:
  Every every_;
  int delay_;
  std::int64_t local_every_steps_;
  std::optional<std::int64_t> step_;
  std::optional<std::int64_t> epoch_;
  std::optional<double> last_save_seconds_;  // Empty once the timer has rung.
  std::optional<double> deadline_;           // The job's end, less the margin.
  std::optional<double> measure_time_;       // When to save, if only to learn how long that takes.
  bool save_due_ = false;
  bool local_save_due_ = false;
  std::string snapshot_due_;
  vote::Votes stopping_ = 0;
};

}  // namespace shardkeep
