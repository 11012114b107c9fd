#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <mutex>

#include <shardkeep/checkpointer.hpp>

namespace shardkeep {

/// Saves on a timer, for servers that have no step loop. It needs `MPI_THREAD_MULTIPLE`.
///
/// Its thread holds the user's lock only while it copies this rank's state, and communicates only
/// after that. So each rank's state is consistent, and ranks may capture at different moments. The
/// step of each version is one more than that of the last. A periodic save that fails is logged,
/// goes to `Hooks::on_failure`, and is tried again after the next period.
class PeriodicSaver {
 public:
  /// Collective. Takes a Checkpointer that has restored, and saves once before it returns. `state`
  /// and `lock` must outlive it, and the caller must not hold the lock.
  template <class Lockable>
  PeriodicSaver(Checkpointer checkpointer, const State& state, Lockable& lock,
                std::chrono::duration<double> period)
      : PeriodicSaver(std::move(checkpointer), state, period, [&lock](const auto& capture) {
          const std::scoped_lock held(lock);
          capture();
        }) {}
  PeriodicSaver(const PeriodicSaver&) = delete;
  PeriodicSaver& operator=(const PeriodicSaver&) = delete;
  /// Closes, as `MPI_Finalize` and `exit(0)` do. If the last save fails there, the process exits
  /// with 1 in place of 0.
  ~PeriodicSaver();

  /// Collective. Saves once more when every rank has called it, and releases the run.
  void close();

 private:
  using Locked = std::function<void(const std::function<void()>&)>;
  PeriodicSaver(Checkpointer checkpointer, const State& state, std::chrono::duration<double> period,
                Locked locked);

  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace shardkeep
