#pragma once

#include <mpi.h>

#include <atomic>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "base/clock.hpp"
#include "base/error.hpp"
#include "base/log.hpp"
#include "comm/watchdog.hpp"

namespace shardkeep {

/// Decides how long one rank waits for the others. MPI cannot cancel a collective call, so when
/// the time runs out it says why and ends the job. Nothing here is collective. One thread
/// uses it, and one more may call `guard`, `suspect` and `clear_suspicion`.
///
/// A rank that has long worked on its own sends a heartbeat to rank 0, which passes it on to all.
/// So the time counts from the last progress of any rank.
class ProgressTimeout {
 public:
  ProgressTimeout(int rank, int ranks, double timeout_seconds, LogLevel level)
      : rank_(rank), ranks_(ranks), timeout_seconds_(timeout_seconds), log_({level}) {}

  /// Heartbeats go over this communicator from now on.
  void connect(MPI_Comm comm) { comm_ = comm; }
  /// Counts the progress of another thread too, which a rank here may be waiting for.
  void follow(const ProgressTimeout& other) { other_ = &other; }
  /// Names what is waited for, in messages.
  void set_phase(std::string_view phase);

  /// This rank got something done.
  void note_progress();
  /// Call it now and then while waiting, with a stopwatch that started with the wait.
  void keep_waiting(Stopwatch& idle);
  /// All ranks have met, so none hangs or needs a heartbeat.
  void note_meeting();

  /// A collective call has failed on this rank, so the others may hang in it. Until the
  /// next meeting the time is short, and the message has this cause.
  void suspect(const Error& cause);
  void clear_suspicion();

  /// Runs a blocking collective call under the watchdog. `path` is that of its file, if it has one.
  template <class Call>
  void guard(Call call, std::string_view path = {}) {
    arm(path);
    try {
      call();
    } catch (...) {
      watchdog_.disarm();
      throw;
    }
    watchdog_.disarm();
  }

 private:
  void arm(std::string_view path);
  // These three need `mutex_`.
  [[nodiscard]] double limit_seconds() const;
  [[nodiscard]] std::string complaint() const;
  void warn_of_waiting(double seconds);
  bool take_heartbeats();

  int rank_;
  int ranks_;
  double timeout_seconds_;
  Log log_;  // Of every rank, since rank 0 may be the one that is missing.
  std::set<std::string> warned_calls_;
  MPI_Comm comm_ = MPI_COMM_NULL;
  std::mutex mutex_;  // Guards the phase and the cause.
  std::string phase_ = "open";
  std::optional<Error> cause_;
  Stopwatch since_heard_;  // Since the others last knew that this rank was moving.
  Stopwatch since_poll_;
  std::atomic<std::uint64_t> moves_ = 0;
  const ProgressTimeout* other_ = nullptr;
  std::uint64_t other_moves_ = 0;
  Watchdog watchdog_;
};

inline constexpr int data_tag = 1;
inline constexpr int consensus_tag = 2;
inline constexpr int heartbeat_tag = 3;
inline constexpr int tree_tag = 4;

}  // namespace shardkeep
