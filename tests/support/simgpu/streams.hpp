// Streams, which are threads that run behind the host, and each thread's current device and stream.
#pragma once

#include <c10/core/InferenceMode.h>
#include <c10/core/Stream.h>

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>
#include <utility>

#include "rules.hpp"
#include "timing.hpp"

namespace simgpu {

inline constexpr auto device_type = c10::DeviceType::PrivateUse1;
inline constexpr int devices = 4;
inline constexpr int pool_streams = 32;

class Queue;

/// A place in a stream. It is passed when the tasks before it have run and its time has come.
struct Mark {
  Queue* queue = nullptr;
  std::uint64_t tasks = 0;
  Clock::time_point time;

  bool is_passed() const;
  /// Throws if a kernel of the stream has failed.
  void await() const;
};

/// A stream. Modelled times are fixed when work is queued, so a late thread does not add to them.
class Queue {
 public:
  using Work = std::function<void()>;

  /// Takes `time` of the stream, at whose end `work` runs, if there is any.
  void give(Seconds time, Work work = nullptr) {
    if (has_failed) return;
    const std::scoped_lock lock(mutex_);
    free_at_ = std::max(free_at_, Clock::now()) + std::chrono::ceil<Clock::duration>(time);
    if (!work) return;
    if (given_++ == 0) std::thread([this] { serve(); }).detach();
    tasks_.push_back({free_at_, std::move(work)});
    has_tasks_.notify_one();
  }

  /// Holds back what is queued from now on until `other` is passed.
  void follow(const Mark& other) {
    if (other.queue == this || other.is_passed()) return;
    {
      const std::scoped_lock lock(mutex_);
      free_at_ = std::max(free_at_, other.time);
    }
    if (!other.queue->has_run(other.tasks)) give({}, [other] { other.await(); });
  }

  Mark mark() {
    const std::scoped_lock lock(mutex_);
    return {this, given_, free_at_};
  }

  bool has_run(std::uint64_t tasks) {
    const std::scoped_lock lock(mutex_);
    return done_ >= tasks;
  }

  void await(std::uint64_t tasks) {
    std::unique_lock lock(mutex_);
    progressed_.wait(lock, [&] { return done_ >= tasks; });
    TORCH_CHECK(failure_.empty(), "a kernel failed: ", std::exchange(failure_, {}));
  }

 private:
  struct Task {
    Clock::time_point due;
    Work work;
  };

  /// Returns the error, if there is one.
  static std::string run(Task task) {
    std::this_thread::sleep_until(task.due);
    try {
      std::exchange(task.work, nullptr)();
    } catch (const std::exception& error) {
      return error.what();
    }
    return {};
  }

  void serve() {
    const c10::InferenceMode no_autograd;
    std::unique_lock lock(mutex_);
    while (true) {
      has_tasks_.wait(lock, [&] { return !tasks_.empty(); });
      Task task = std::move(tasks_.front());
      tasks_.pop_front();
      lock.unlock();
      std::string error = run(std::move(task));
      lock.lock();
      if (!error.empty()) failure_ = std::move(error);
      ++done_;
      progressed_.notify_all();
    }
  }

  std::mutex mutex_;  ///< Guards all members.
  std::condition_variable has_tasks_, progressed_;
  std::deque<Task> tasks_;
  std::uint64_t given_ = 0, done_ = 0;
  Clock::time_point free_at_;
  std::string failure_;
};

inline bool Mark::is_passed() const {
  return queue == nullptr || (Clock::now() >= time && queue->has_run(tasks));
}

inline void Mark::await() const {
  if (queue == nullptr) return;
  std::this_thread::sleep_until(time);
  queue->await(tasks);
}

/// Never destroyed, since their threads outlive `main`.
inline auto& queues = *new std::array<std::array<Queue, 1 + pool_streams>, devices>;

inline thread_local int bound_device = 0;
/// A device that is current but has no context yet, as after a guard has restored it; or -1.
inline thread_local int deferred_device = -1;
inline thread_local std::array<c10::StreamId, devices> current_stream{};

inline int current_device() { return deferred_device >= 0 ? deferred_device : bound_device; }
inline int index_of(c10::Device device) {
  return device.has_index() ? device.index() : current_device();
}

inline void make_context(int device) { counted[contexts] |= 1 << device; }
inline bool has_context(int device) { return (counted[contexts] >> device & 1) != 0; }

inline void set_device(int device) {
  deferred_device = -1;
  if (std::exchange(bound_device, device) != device) make_context(device);
}

inline Queue& queue_of(c10::Stream stream) {
  return queues[index_of(stream.device())][stream.id()];
}

inline Queue& current_queue(int device) {
  make_context(device);
  return queues[device][current_stream[device]];
}

inline void wait_on_host(const Mark& mark) {
  count_host_wait();
  mark.await();
}

inline void synchronize(int device) {
  count_host_wait();
  for (Queue& queue : queues[device]) queue.mark().await();
}

/// A wait that only the simulator needs, and which therefore is not counted.
inline void drain(Queue& queue) {
  refuse_after_failure();
  queue.mark().await();
}

}  // namespace simgpu
