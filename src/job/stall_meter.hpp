#pragma once

#include <mutex>

#include "base/clock.hpp"

namespace shardkeep {

/// Adds up the time in which the caller's thread is held by one save. Any thread may read it.
class StallMeter {
 public:
  /// The caller is held while one of these lives. They may nest.
  class Held {
   public:
    explicit Held(StallMeter& meter) : meter_(meter) {
      const std::scoped_lock lock(meter_.mutex_);
      if (meter_.depth_++ == 0) meter_.running_.restart();
    }
    Held(const Held&) = delete;
    Held& operator=(const Held&) = delete;
    ~Held() {
      const std::scoped_lock lock(meter_.mutex_);
      if (--meter_.depth_ == 0) meter_.seconds_ += meter_.running_.seconds();
    }

   private:
    StallMeter& meter_;
  };

  [[nodiscard]] double seconds() {
    const std::scoped_lock lock(mutex_);
    return seconds_ + (depth_ > 0 ? running_.seconds() : 0);
  }

 private:
  std::mutex mutex_;  // Guards what follows.
  int depth_ = 0;
  Stopwatch running_;
  double seconds_ = 0;
};

}  // namespace shardkeep
