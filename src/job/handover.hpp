#pragma once

#include <condition_variable>
#include <mutex>
#include <optional>

#include <shardkeep/error.hpp>

namespace shardkeep {

/// What passes between the caller's thread and the I/O thread during one background save.
class Handover {
 public:
  /// The I/O thread says that it no longer needs the live tensors.
  void release_tensors() {
    const std::scoped_lock lock(mutex_);
    released_ = true;
    changed_.notify_all();
  }
  void wait_for_release() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return released_; });
  }

  /// The caller says whether the tensors stayed as they were until then.
  void vouch(std::optional<Error> objection) {
    const std::scoped_lock lock(mutex_);
    vouched_ = true;
    objection_ = std::move(objection);
    changed_.notify_all();
  }
  /// Waits for that, and throws the objection if there is one.
  void require_vouched() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return vouched_; });
    if (objection_) throw Error(*objection_);
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  bool released_ = false;
  bool vouched_ = false;
  std::optional<Error> objection_;
};

}  // namespace shardkeep
