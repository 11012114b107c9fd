#pragma once

#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <set>

namespace shardkeep::hdf5 {

/// A place in the process-wide queue for HDF5 and MPI-IO, neither of which is thread-safe. Places
/// are taken in call order, which is the same on all ranks; a plain mutex could let two
/// Checkpointers in by different orders on different ranks, and they would wait for each other.
class Turn {
 public:
  Turn() {
    const std::scoped_lock lock(queue().mutex);
    number_ = queue().next++;
    queue().waiting.insert(number_);
  }
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;
  ~Turn() {
    const std::scoped_lock lock(queue().mutex);
    queue().waiting.erase(number_);
    queue().moved.notify_all();
  }

  /// Returns once all earlier turns have ended.
  void wait() const {
    std::unique_lock lock(queue().mutex);
    queue().moved.wait(lock, [&] { return *queue().waiting.begin() == number_; });
  }

 private:
  struct Queue {
    std::mutex mutex;
    std::condition_variable moved;
    std::set<std::uint64_t> waiting;
    std::uint64_t next = 0;
  };
  static Queue& queue() {
    static auto* const instance = new Queue;  // Outlives Checkpointers that are static themselves.
    return *instance;
  }

  std::uint64_t number_ = 0;
};

}  // namespace shardkeep::hdf5
