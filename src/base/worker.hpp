#pragma once

#include <pthread.h>

#include <csignal>
#include <functional>
#include <mutex>
#include <thread>
#include <utility>

#include "base/steady_condition.hpp"

namespace shardkeep {

/// A thread that runs one task at a time, and sleeps in between. Tasks must not throw.
class Worker {
 public:
  /// A thread that gives way loses a time slice to the training at each wait. A prompt one does
  /// not.
  enum class Manner { gives_way, prompt };

  Worker() = default;
  explicit Worker(Manner manner) : manner_(manner) {}
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  /// Finishes what it has been given.
  ~Worker() {
    {
      const std::scoped_lock lock(mutex_);
      ending_ = true;
    }
    changed_.notify_all();
    if (thread_.joinable()) thread_.join();
  }

  [[nodiscard]] static Manner& manner_of_this_thread() {
    static thread_local Manner manner = Manner::gives_way;
    return manner;
  }

  /// Replaces a task that has not started yet.
  void give(std::function<void()> task) {
    const std::scoped_lock lock(mutex_);
    next_ = std::move(task);
    if (!thread_.joinable()) thread_ = std::thread([this] { run(); });
    changed_.notify_all();
  }

  void wait_until_idle() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return !next_ && !busy_; });
  }

  /// Returns whether it became idle in time.
  [[nodiscard]] bool wait_until_idle(std::chrono::seconds limit) {
    std::unique_lock lock(mutex_);
    return changed_.wait_for(lock, limit, [&] { return !next_ && !busy_; });
  }

 private:
  void run() {
    // Signals go to the application's threads, and interrupt no I/O here.
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, nullptr);
    // A batch thread gets its share of a core, and does not take the core from whoever wakes it.
    const sched_param no_priority{};
    manner_of_this_thread() = manner_;
    if (manner_ == Manner::gives_way)
      pthread_setschedparam(pthread_self(), SCHED_BATCH, &no_priority);
    std::unique_lock lock(mutex_);
    for (;;) {
      changed_.wait(lock, [&] { return next_ || ending_; });
      if (!next_) return;
      busy_ = true;
      auto task = std::exchange(next_, {});
      lock.unlock();
      std::exchange(task, {})();
      lock.lock();
      busy_ = false;
      changed_.notify_all();
    }
  }

  Manner manner_ = Manner::gives_way;
  std::mutex mutex_;
  SteadyCondition changed_;
  std::function<void()> next_;
  bool busy_ = false;
  bool ending_ = false;
  std::thread thread_;
};

}  // namespace shardkeep
