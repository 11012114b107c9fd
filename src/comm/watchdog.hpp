#pragma once

#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <thread>

#include "base/steady_condition.hpp"

namespace shardkeep {

/// Prints why, and ends this process with code 70, which makes the launcher end the job. It is for
/// ranks that hang in MPI, and calls no MPI, so any thread can use it.
[[noreturn]] void abort_job(std::string_view why);

/// Whether an `errno` is one of storage. MPI meets others in the normal way, and gets over them.
[[nodiscard]] bool is_storage_failure(int cause);

/// How long ranks get to leave a collective call that has failed on one of them.
inline constexpr double hang_seconds = 10;
inline constexpr std::string_view hang_suffix = "; the ranks hang in a collective call of MPI";

/// Ends the job if a call that cannot be polled or cancelled does not return in time.
class Watchdog {
 public:
  Watchdog() = default;
  Watchdog(const Watchdog&) = delete;
  Watchdog& operator=(const Watchdog&) = delete;
  ~Watchdog();

  /// The call is the calling thread's. MPI may never return from one in which storage has failed,
  /// and says nothing of it. So if that thread's `errno` shows such a failure, the time is cut to
  /// `hang_seconds`, and `hang_prefix` goes before the cause. Storage that is slow sets no `errno`.
  void arm(double seconds, std::string why, std::string hang_prefix);
  /// Shortens the time, if it is armed.
  void hurry(double seconds, std::string why);
  void disarm();

 private:
  void watch();

  std::mutex mutex_;  // Guards all but the thread.
  SteadyCondition changed_;
  std::optional<double> seconds_left_;
  std::string why_;
  std::string hang_prefix_;
  int* callers_errno_ = nullptr;  // Null once a cause is known.
  bool ending_ = false;
  std::thread thread_;
};

}  // namespace shardkeep
