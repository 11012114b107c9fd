#pragma once

#include "base/process.hpp"
#include "engine/staging.hpp"
#include "job/stall_meter.hpp"
#include "store/tier.hpp"

namespace shardkeep {

struct Context;

/// What the caller's thread and the thread that runs a save share. Everyone who waits for the save
/// gets its one outcome, which is the same on all ranks. Nothing here is collective. It may outlive
/// its job.
struct Save {
  struct Outcome {
    bool is_done = false;
    bool is_stored = false;  ///< A tier has it whole. A version may not be done yet.
    Version version = 0;     ///< 0 unless it is committed.
    std::int64_t written_bytes = 0;
    std::optional<Error> error{};  ///< It may follow a commit.
    bool is_reported = false;      ///< A call has thrown that.
    Saved saved{};                 ///< What the program is told.
  };

  /// What Ctrl-C does to a wait. The save needs its Checkpointer, whose end so cannot be left.
  enum class Interruption { ends_call, ends_process };

  Save(const Context& context, VersionDue given) : owner(&context), due(std::move(given)) {}

  [[nodiscard]] Outcome outcome();
  /// From the call until now.
  [[nodiscard]] SaveCost cost();

  // These are for the caller's thread.

  void fence();
  /// Fences, and waits for the outcome.
  void wait(Interruption interruption = Interruption::ends_call);
  /// Throws the error, if there is one that no call has thrown yet.
  void report_error();
  /// The error no longer changes the exit code, since the program is being told of another.
  void excuse_error();

  // These are for the thread that runs the save.

  void note_commit(const Committed& committed);
  /// Collective. After the last commit, it gives all ranks rank 0's cost.
  Saved share_cost(Comm& comm, std::int64_t step);
  /// A background save's error counts against the exit code until it is reported.
  void end(std::optional<Error> error, bool is_root);

  const HomeProcess home;
  const Context* const owner;  ///< Only to compare.
  const VersionDue due;
  Staging staging;
  StallMeter stall;
  bool in_background = false;            ///< It is set before the save runs.
  std::optional<double> waited_seconds;  ///< The caller's. Nothing if it was never waited for.

 private:
  Stopwatch since_call_;
  std::mutex mutex_;  // Guards what follows.
  std::condition_variable changed_;
  Outcome outcome_;
  std::uint64_t unseen_number_ = 0;
};

}  // namespace shardkeep
