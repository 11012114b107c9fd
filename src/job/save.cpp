#include "job/save.hpp"

#include "base/exit_code.hpp"
#include "base/interrupt.hpp"

namespace shardkeep {

Save::Outcome Save::outcome() {
  const std::scoped_lock lock(mutex_);
  return outcome_;
}

SaveCost Save::cost() { return {stall.seconds(), since_call_.seconds(), outcome().written_bytes}; }

void Save::fence() {
  const StallMeter::Held held(stall);
  staging.fence();
}

void Save::wait(Interruption interruption) {
  const StallMeter::Held held(stall);
  const Stopwatch stopwatch;
  staging.fence();
  staging.wait_for_devices();
  const auto ends_soon = [&] {
    std::unique_lock lock(mutex_);
    return changed_.wait_for(lock, std::chrono::milliseconds(50), [&] { return outcome_.is_done; });
  };
  while (!ends_soon()) {
    if (interruption == Interruption::ends_call) fail_if_interrupted();
    if (interruption == Interruption::ends_process) exit_if_interrupted("a save that is under way");
  }
  staging.clear();
  waited_seconds = waited_seconds.value_or(0) + stopwatch.seconds();
}

void Save::excuse_error() {
  const std::scoped_lock lock(mutex_);
  if (unseen_number_ > 0) note_seen_error(std::exchange(unseen_number_, 0));
}

void Save::report_error() {
  excuse_error();
  const std::scoped_lock lock(mutex_);
  if (outcome_.error && !std::exchange(outcome_.is_reported, true)) throw Error(*outcome_.error);
}

void Save::note_commit(const Committed& committed) {
  const std::scoped_lock lock(mutex_);
  outcome_ = {false, committed.is_whole, committed.version, committed.written_bytes};
  outcome_.saved.version = committed.version;
}

Saved Save::share_cost(Comm& comm, std::int64_t step) {
  const SaveCost roots = comm.broadcast(cost());
  const std::scoped_lock lock(mutex_);
  return outcome_.saved = {outcome_.version, step, roots};
}

void Save::end(std::optional<Error> error, bool is_root) {
  staging.note_rounds_done(std::numeric_limits<int>::max());
  const std::scoped_lock lock(mutex_);
  if (error && in_background) unseen_number_ = note_unseen_error(*error, !is_root);
  outcome_.error = std::move(error);
  outcome_.is_done = true;
  changed_.notify_all();
}

}  // namespace shardkeep
