#pragma once

#include <chrono>

namespace shardkeep {

/// Seconds since 1970.
[[nodiscard]] inline double wall_seconds() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

class Stopwatch {
 public:
  [[nodiscard]] double seconds() const {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
  }
  void restart() { start_ = std::chrono::steady_clock::now(); }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

/// Seconds since 1970 as they would be if no one had set the clock since this was made.
class UnsetClock {
 public:
  [[nodiscard]] double seconds() const { return start_seconds_ + since_start_.seconds(); }

 private:
  double start_seconds_ = wall_seconds();
  Stopwatch since_start_;
};

}  // namespace shardkeep
