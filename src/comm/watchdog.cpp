#include "comm/watchdog.hpp"

#include <fmt/format.h>

#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstdlib>

namespace shardkeep {

void abort_job(std::string_view why) {
  constexpr int software_error = 70;
  std::signal(SIGPIPE, SIG_IGN);  // The launcher that read our output may be gone.
  std::fputs(
      fmt::format("[shardkeep error] {}; ending the job. Committed versions are untouched.\n", why)
          .c_str(),
      stderr);
  std::fflush(stderr);
  std::_Exit(software_error);
}

Watchdog::~Watchdog() {
  {
    const std::scoped_lock lock(mutex_);
    ending_ = true;
  }
  changed_.notify_all();
  if (thread_.joinable()) thread_.join();
}

void Watchdog::arm(double seconds, std::string why, Probe probe) {
  const std::scoped_lock lock(mutex_);
  probe_ = std::move(probe);
  ticks_ = 0;
  seconds_left_ = seconds;
  why_ = std::move(why);
  if (!thread_.joinable()) thread_ = std::thread([this] { watch(); });
}

void Watchdog::hurry(double seconds, std::string why) {
  const std::scoped_lock lock(mutex_);
  if (!seconds_left_) return;
  seconds_left_ = seconds;
  why_ = std::move(why);
}

void Watchdog::disarm() {
  const std::scoped_lock lock(mutex_);
  seconds_left_.reset();
}

// It counts ticks, so that arming wakes nobody and time spent suspended does not count.
void Watchdog::watch() {
  std::unique_lock lock(mutex_);
  while (!changed_.wait_for(lock, std::chrono::seconds(1), [&] { return ending_; })) {
    constexpr int ticks_between_probes = 7;
    if (!seconds_left_) continue;
    if (--*seconds_left_ <= -1) abort_job(why_);
    if (!probe_ || ++ticks_ % ticks_between_probes != 0) continue;
    if (const std::string cause = probe_(); !cause.empty()) abort_job(cause);
  }
}

}  // namespace shardkeep
