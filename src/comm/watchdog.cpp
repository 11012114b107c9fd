#include "comm/watchdog.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <system_error>

namespace shardkeep {

bool is_storage_failure(int cause) {
  constexpr std::array failures{EIO, ENOSPC, EDQUOT, EFBIG, EROFS, ESTALE, EMFILE, ENFILE};
  return std::ranges::find(failures, cause) != failures.end();
}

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

void Watchdog::arm(double seconds, std::string why, std::string hang_prefix) {
  const std::scoped_lock lock(mutex_);
  hang_prefix_ = std::move(hang_prefix);
  seconds_left_ = seconds;
  why_ = std::move(why);
  if (!thread_.joinable()) thread_ = std::thread([this] { watch(); });
  errno = 0;
  callers_errno_ = &errno;
}

void Watchdog::hurry(double seconds, std::string why) {
  const std::scoped_lock lock(mutex_);
  if (!seconds_left_) return;
  callers_errno_ = nullptr;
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
    if (!seconds_left_) continue;
    if (--*seconds_left_ <= -1) abort_job(why_);
    if (callers_errno_ == nullptr) continue;
    const int cause = std::atomic_ref(*callers_errno_).load(std::memory_order_relaxed);
    if (!is_storage_failure(cause)) continue;
    callers_errno_ = nullptr;
    seconds_left_ = std::min(*seconds_left_, hang_seconds);
    why_ = fmt::format("{}{}{}", hang_prefix_, std::generic_category().message(cause), hang_suffix);
  }
}

}  // namespace shardkeep
