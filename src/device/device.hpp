// An accelerator, as the core drives it. The core links no framework and no driver: LibTorch and
// the Python package each implement these few calls, and all planning is done above them.
#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include <shardkeep/error.hpp>
#include <shardkeep/tensor.hpp>

namespace shardkeep {

/// The calling thread's current stream on a device, or the one stream that is shardkeep's own.
enum class Lane { program, side };

/// Integers in memory that something else owns.
struct MemoryView {
  bool on_host = false;
  std::int64_t address = 0;
  std::int64_t word_bytes = 1;  ///< 1, 2, 4 or 8.
  Shape shape{};
  Shape strides{};  ///< In words.
};

struct DeviceOp {
  enum class Kind {
    copy,
    sum_rows,  ///< Adds the rows of a matrix up, in its own type, which wraps round.
  };

  Kind kind = Kind::copy;
  MemoryView to;
  MemoryView from;
};

struct Allocation {
  std::int64_t address = 0;
  std::shared_ptr<void> owner{};
};

/// It lives as long as the process. Any thread may call it. No call leaves the thread on another
/// device or stream, or makes a context on another device.
class Device {
 public:
  explicit Device(int index) : index_(index) {}
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;
  virtual ~Device() = default;

  [[nodiscard]] int index() const { return index_; }

  /// Queues them in order, and does not wait. Their host memory is pinned.
  virtual void run(Lane lane, std::span<const DeviceOp> ops) = 0;
  /// It may be dropped while work on that lane still uses it.
  [[nodiscard]] virtual Allocation allocate(Lane lane, std::int64_t bytes) = 0;
  [[nodiscard]] virtual Allocation allocate_pinned(std::int64_t bytes) = 0;

  // Events have numbers, and are made at their first use. None is destroyed: CUDA would go back to
  // the thread's former device for that, and make a context there.
  virtual void record(int event, Lane lane) = 0;
  /// Later work on the lane waits for the event. The host does not.
  virtual void hold(Lane lane, int event) = 0;
  [[nodiscard]] virtual bool has_passed(int event) = 0;
  virtual void wait(int event) = 0;

  /// Calls `work` while this device's context is the thread's, as calls of its driver need.
  virtual void in_context(const std::function<void()>& work) = 0;
  /// In the way of the framework.
  virtual void warn(const std::string& text) = 0;

  [[nodiscard]] int take_event() {
    const std::scoped_lock lock(mutex_);
    if (idle_events_.empty()) return events_++;
    const int event = idle_events_.back();
    idle_events_.pop_back();
    return event;
  }

  void give_back(int event) {
    const std::scoped_lock lock(mutex_);
    idle_events_.push_back(event);
  }

  /// Later work on the side lane sees all that this thread has queued on its current stream.
  void follow_program() {
    const int event = take_event();
    record(event, Lane::program);
    hold(Lane::side, event);
    give_back(event);
  }

 protected:
  [[nodiscard]] Error failure(const std::string& cause) const {
    return {ErrorKind::io, "device " + std::to_string(index_) + " has failed: " + cause};
  }

 private:
  int index_;
  std::mutex mutex_;  // Guards what follows.
  int events_ = 0;
  std::vector<int> idle_events_;
};

}  // namespace shardkeep
