// The time model. While a link is set, work takes a GPU's time on its stream, and only small work
// is really done, so that the CPU's speed does not show.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>

namespace simgpu {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

inline std::atomic<double> link_bytes_per_second = 0;

inline bool is_time_only() { return link_bytes_per_second > 0; }

struct Cost {
  Seconds time{};
  bool is_really_done = true;
};

/// A copy between the host and a device.
inline Cost cost_of_transfer(std::int64_t bytes, bool is_pinned) {
  const double link = link_bytes_per_second;
  if (link <= 0) return {};
  // The driver takes pageable memory through its own buffer, at about a fifth of the rate.
  return {Seconds(4e-6 + bytes / (is_pinned ? link : link / 5)), bytes <= 64};
}

/// A kernel, or a copy between devices, that reads and writes that many bytes in all.
inline Cost cost_of_kernel(std::int64_t bytes) {
  const double link = link_bytes_per_second;
  if (link <= 0) return {};
  // An H100's memory moves 3 TB/s, and its link 50 GB/s.
  return {Seconds(2e-6 + bytes / (60 * link)), bytes <= 4096};
}

/// Makes its scope take at least the host's time for a launch on a GPU.
class Launch {
 public:
  Launch() = default;
  Launch(const Launch&) = delete;
  Launch& operator=(const Launch&) = delete;
  ~Launch() {
    // A sleep cannot be this short.
    while (is_time_only() && Clock::now() < end_) {
    }
  }

 private:
  const Clock::time_point end_ = Clock::now() + std::chrono::microseconds(4);
};

}  // namespace simgpu
