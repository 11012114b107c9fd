#pragma once

#include <algorithm>
#include <condition_variable>
#include <list>
#include <memory>
#include <mutex>

namespace shardkeep {

/// Puts one rank's work on a table in the order in which it was started. Work on different
/// partitions goes on side by side.
class Turns {
 public:
  static constexpr int all_parts = -1;

  /// A place in the line, from its construction to its end.
  class Ticket {
   public:
    Ticket(Turns& turns, int part) : turns_(turns) {
      const std::scoped_lock lock(turns.mutex_);
      place_ = turns.line_.insert(turns.line_.end(), part);
    }
    Ticket(const Ticket&) = delete;
    Ticket& operator=(const Ticket&) = delete;
    ~Ticket() {
      const std::scoped_lock lock(turns_.mutex_);
      turns_.line_.erase(place_);
      turns_.changed_.notify_all();
    }

    void wait() {
      std::unique_lock lock(turns_.mutex_);
      turns_.changed_.wait(lock, [&] {
        return std::none_of(turns_.line_.begin(), place_, [mine = *place_](int other) {
          return other == mine || other == all_parts || mine == all_parts;
        });
      });
    }

   private:
    Turns& turns_;
    std::list<int>::iterator place_;
  };

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::list<int> line_;
};

}  // namespace shardkeep
