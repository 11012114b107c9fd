#pragma once

#include <algorithm>
#include <condition_variable>
#include <list>
#include <memory>
#include <mutex>

#include "partitions/directory.hpp"
#include "state/lazy.hpp"

namespace shardkeep {

/// Puts one rank's work on a table in the order in which it was started. Work on different
/// partitions goes on side by side.
class Turns {
  struct Work {
    int part = 0;
    Access access = Access::read;
    bool started = false;

    [[nodiscard]] bool waits_for(const Work& earlier) const {
      return part == all_parts || part == earlier.part ||
             (earlier.part == all_parts &&
              (access == Access::write || earlier.access == Access::write));
    }
  };

 public:
  /// Work on all partitions waits for all that is before it. While it only reads, later reads pass
  /// it.
  static constexpr int all_parts = -1;

  /// A place in the line, from its construction to its end.
  class Ticket final : public LazyComponent::Hold {
   public:
    Ticket(Turns& turns, int part, Access access) : turns_(turns) {
      const std::scoped_lock lock(turns.mutex_);
      place_ = turns.line_.insert(turns.line_.end(), {part, access});
    }
    ~Ticket() override {
      const std::scoped_lock lock(turns_.mutex_);
      turns_.line_.erase(place_);
      turns_.changed_.notify_all();
    }

    void wait() {
      std::unique_lock lock(turns_.mutex_);
      turns_.changed_.wait(lock, [&] {
        return std::none_of(turns_.line_.begin(), place_,
                            [&](const Work& earlier) { return place_->waits_for(earlier); });
      });
      place_->started = true;
    }

    void exclude_reads() override {
      std::unique_lock lock(turns_.mutex_);
      place_->access = Access::write;
      turns_.changed_.wait(lock, [&] {
        return std::none_of(std::next(place_), turns_.line_.end(),
                            [](const Work& later) { return later.started; });
      });
    }

   private:
    Turns& turns_;
    std::list<Work>::iterator place_;
  };

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::list<Work> line_;
};

}  // namespace shardkeep
