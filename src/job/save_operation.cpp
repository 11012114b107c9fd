#include "job/save_operation.hpp"

#include "base/clock.hpp"
#include "base/exit_code.hpp"

namespace shardkeep {

void SaveOperation::capture(
    const std::function<std::pair<const Capture*, std::span<std::byte>>()>& get_staging,
    bool overlap) {
  in_background_ = awaits_fence_ = true;
  overlap_ = overlap;
  capture_errors_.attempt([&] {
    std::tie(capture_, staging_) = get_staging();
    capture_->redirect(order_.tiles, staging_);
    capture_->copy(order_.tiles, staging_, Capture::Which::unwatched);
    if (overlap) {
      for (const Revision& revision : order_.revisions) {
        if (revision.lock_memory) memory_locks_.push_back(revision.lock_memory());
      }
      return;
    }
    capture_->copy(order_.tiles, staging_, Capture::Which::others);
    note_rounds_done(0);
  });
}

void SaveOperation::finish_capture() {
  if (const auto& error = capture_errors_.get()) throw Error(*error);
  if (overlap_) capture_->copy(order_.tiles, staging_, Capture::Which::others);
  note_rounds_done(0);
}

void SaveOperation::note_rounds_done(int rounds) {
  if (capture_ == nullptr || rounds < capture_->live_rounds()) return;
  const std::scoped_lock lock(mutex_);
  if (std::exchange(needs_tensors_, false)) changed_.notify_all();
}

void SaveOperation::wait_for_capture() {
  {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return !needs_tensors_; });
  }
  memory_locks_.clear();
}

bool SaveOperation::may_run_beside_training() const {
  return capture_ == nullptr || capture_->live_rounds() == 0 || !capture_->has_unwatched();
}

void SaveOperation::fence() {
  const StallMeter::Held held(stall_);
  wait_for_capture();
  if (!awaits_fence()) return;
  FirstError objection;
  objection.attempt([&] {
    for (const Revision& revision : order_.revisions) {
      if (revision.current() == revision.captured) continue;
      throw Error(ErrorKind::misuse, "it changed between the save and its fence",
                  {.tensor = revision.key.text()});
    }
  });
  give_fence(objection.get());
}

void SaveOperation::miss_fence() {
  if (!awaits_fence()) return;
  give_fence(Error(
      ErrorKind::misuse,
      "fence() was not called; with overlapped capture it must come before each optimizer step"));
}

bool SaveOperation::awaits_fence() {
  const std::scoped_lock lock(mutex_);
  return awaits_fence_;
}

void SaveOperation::give_fence(std::optional<Error> objection) {
  const std::scoped_lock lock(mutex_);
  awaits_fence_ = false;
  objection_ = std::move(objection);
  changed_.notify_all();
}

void SaveOperation::require_fence() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return !awaits_fence_; });
  if (objection_) throw Error(*objection_);
}

void SaveOperation::wait_for_release() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return released_ || done_; });
}

void SaveOperation::release_caller() {
  const std::scoped_lock lock(mutex_);
  released_ = true;
  changed_.notify_all();
}

void SaveOperation::note_sealed() {
  const std::scoped_lock lock(mutex_);
  sealed_ = true;
}

void SaveOperation::note_written(std::int64_t bytes) {
  const std::scoped_lock lock(mutex_);
  written_bytes_ = bytes;
}

SaveCost SaveOperation::cost() {
  const std::scoped_lock lock(mutex_);
  return {stall_.seconds(), since_call_.seconds(), written_bytes_};
}

void SaveOperation::note_commit(Version version) {
  const std::scoped_lock lock(mutex_);
  version_ = version;
}

void SaveOperation::end(std::optional<Error> error, bool is_root) {
  order_.lazy = {};
  const std::scoped_lock lock(mutex_);
  if (error && in_background_) unseen_number_ = note_unseen_error(*error, !is_root);
  error_ = std::move(error);
  done_ = true;
  needs_tensors_ = false;
  changed_.notify_all();
}

void SaveOperation::wait() {
  const StallMeter::Held held(stall_);
  const Stopwatch stopwatch;
  fence();
  {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return done_; });
  }
  order_ = {};
  waited_seconds_ = waited_seconds_.value_or(0) + stopwatch.seconds();
}

bool SaveOperation::is_done() {
  const std::scoped_lock lock(mutex_);
  return done_;
}

bool SaveOperation::is_sealed() {
  const std::scoped_lock lock(mutex_);
  return sealed_;
}

Version SaveOperation::version() {
  const std::scoped_lock lock(mutex_);
  return version_;
}

std::optional<Error> SaveOperation::error() {
  const std::scoped_lock lock(mutex_);
  return error_;
}

bool SaveOperation::has_unreported_error() {
  const std::scoped_lock lock(mutex_);
  return error_ && !reported_;
}

void SaveOperation::excuse_error() {
  const std::scoped_lock lock(mutex_);
  if (unseen_number_ > 0) note_seen_error(std::exchange(unseen_number_, 0));
}

void SaveOperation::report_error() {
  excuse_error();
  const std::scoped_lock lock(mutex_);
  if (error_ && !std::exchange(reported_, true)) throw Error(*error_);
}

}  // namespace shardkeep
