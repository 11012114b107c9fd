#pragma once

#include <pthread.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <ctime>
#include <mutex>

namespace shardkeep {

/// A condition variable whose time limits hold when the host's clock is set. Where
/// `std::condition_variable` is built for a C library before glibc 2.30, as by conda's compilers,
/// it waits on the wall clock, and so for as much longer as that is set back.
class SteadyCondition {
 public:
  using Lock = std::unique_lock<std::mutex>;
  using Seconds = std::chrono::duration<double>;

  SteadyCondition() {
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(&condition_, &attributes);
    pthread_condattr_destroy(&attributes);
  }
  SteadyCondition(const SteadyCondition&) = delete;
  SteadyCondition& operator=(const SteadyCondition&) = delete;
  ~SteadyCondition() { pthread_cond_destroy(&condition_); }

  void notify_all() { pthread_cond_broadcast(&condition_); }

  template <class Predicate>
  void wait(Lock& lock, Predicate is_met) {
    while (!is_met()) pthread_cond_wait(&condition_, lock.mutex()->native_handle());
  }

  /// Returns whether the condition was met in time.
  template <class Predicate>
  bool wait_for(Lock& lock, Seconds limit, Predicate is_met) {
    const timespec end = time_after(limit);
    while (!is_met()) {
      if (pthread_cond_timedwait(&condition_, lock.mutex()->native_handle(), &end) == ETIMEDOUT)
        return is_met();
    }
    return true;
  }

 private:
  static timespec time_after(Seconds limit) {
    constexpr double never_seconds = 1e9;
    timespec now{};
    clock_gettime(CLOCK_MONOTONIC, &now);
    const double end =
        now.tv_sec + now.tv_nsec / 1e9 + std::clamp(limit.count(), 0.0, never_seconds);
    const auto whole = static_cast<std::time_t>(end);
    return {whole, static_cast<long>((end - whole) * 1e9)};
  }

  pthread_cond_t condition_{};
};

}  // namespace shardkeep
