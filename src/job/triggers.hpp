#pragma once

#include <atomic>
#include <optional>

#include "catalog/requests.hpp"
#include "catalog/run_writer.hpp"
#include "policy/save_schedule.hpp"
#include "policy/signals.hpp"

namespace shardkeep {

/// Turns what this rank hears from outside the training loop into votes: calls, signals and
/// commands. Nothing here is collective. `writer` is null but on rank 0.
class Triggers {
 public:
  Triggers(const Stop& options, Log log);

  /// From any thread.
  void request(vote::Votes votes) { requested_ |= votes; }

  /// What has come since the last call. It is for every step, so it looks at files only at times.
  [[nodiscard]] vote::Votes take(const RunWriter* writer);
  /// The same, looking at the files now.
  [[nodiscard]] vote::Votes take_now(const RunWriter* writer);
  [[nodiscard]] bool take_request(const RunWriter* writer, Request request) const;

 private:
  [[nodiscard]] vote::Votes take_local();

  Log log_;
  std::optional<SignalWatch> signals_;
  std::atomic<vote::Votes> requested_ = 0;
  Stopwatch since_look_;
};

}  // namespace shardkeep
