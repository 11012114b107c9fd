#pragma once

#include <functional>
#include <utility>

namespace shardkeep {

/// While it lives, hears of each piece of file work that this thread gets done. That is how ranks
/// that wait for this one can tell slow from stuck.
class ProgressListener {
 public:
  explicit ProgressListener(std::function<void()> listen)
      : listen_(std::move(listen)), outer_(std::exchange(innermost(), this)) {}
  ProgressListener(const ProgressListener&) = delete;
  ProgressListener& operator=(const ProgressListener&) = delete;
  ~ProgressListener() { innermost() = outer_; }

  static void note() {
    for (const ProgressListener* one = innermost(); one != nullptr; one = one->outer_)
      one->listen_();
  }

 private:
  static ProgressListener*& innermost() {
    thread_local ProgressListener* listener = nullptr;
    return listener;
  }

  std::function<void()> listen_;
  ProgressListener* outer_;
};

}  // namespace shardkeep
