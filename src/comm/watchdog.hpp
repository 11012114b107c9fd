#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <thread>

namespace shardkeep {

/// Prints why, and ends this process with code 70, which makes the launcher end the job. It is for
/// ranks that are trapped, and calls no MPI, so any thread can use it.
[[noreturn]] void abort_job(std::string_view why);

/// Ends the job if a call that cannot be polled or cancelled does not return in time.
class Watchdog {
 public:
  Watchdog() = default;
  Watchdog(const Watchdog&) = delete;
  Watchdog& operator=(const Watchdog&) = delete;
  ~Watchdog();

  /// Says why the call can never end, or nothing. It runs on the watchdog's thread.
  using Probe = std::function<std::string()>;

  /// While the call lasts, `probe` is asked every few seconds.
  void arm(double seconds, std::string why, Probe probe);
  /// Shortens the time, if it is armed.
  void hurry(double seconds, std::string why);
  void disarm();

 private:
  void watch();

  std::mutex mutex_;
  std::condition_variable changed_;
  std::optional<double> seconds_left_;
  std::string why_;
  Probe probe_;
  int ticks_ = 0;
  bool ending_ = false;
  std::thread thread_;
};

}  // namespace shardkeep
