#pragma once

#include "device/ring.hpp"

namespace shardkeep {

/// One save's copies from devices into registered memory. They are all queued at the call, and
/// follow the work that the program has queued by then.
class DeviceCapture {
 public:
  struct Copy {
    DeviceRead read;
    int tensor = 0;
    bool is_urgent = false;  ///< The program may change it before the fence.
  };

  DeviceCapture() = default;
  DeviceCapture(const DeviceCapture&) = delete;
  DeviceCapture& operator=(const DeviceCapture&) = delete;
  ~DeviceCapture();

  // These are for the caller's thread.

  /// The program must `wait` before it goes on.
  void start(std::span<const Copy> copies);
  /// The program may go on at once. Its own stream copies what is urgent, and folds the rest before
  /// any later work can change that.
  void start_overlapped(std::span<const Copy> copies);
  /// Later work on the thread's current streams waits for the copies. The host does not.
  void fence() const;
  void wait() { end_.wait(); }

  // These call no device, so they disturb no capture of a graph. They follow `start_overlapped`.

  [[nodiscard]] bool has_landed() const;
  /// A tensor whose copy does not have the bytes that it had at the call.
  [[nodiscard]] std::optional<int> first_changed() const;

 private:
  struct Check {
    int tensor;
    std::span<const std::byte> copy;
    Fold fold;
  };

  static constexpr std::int64_t flag_bytes = 64;

  std::vector<Check> checks_;
  Pinned sums_;
  Pinned flags_;  // One for each device.
  Mark end_;
};

}  // namespace shardkeep
