#include "store/s3/mirror.hpp"

namespace shardkeep {

Mirror::Mirror(Comm& comm, RemoteRun remote, const Options& options, bool threads, Log log)
    : options_(options),
      is_root_(comm.is_root()),
      log_(std::move(log)),
      remote_(std::move(remote)),
      pool_(comm.handle(), *remote_.bucket, threads, options.transfer.timeout_seconds),
      pusher_(
          remote_, [this](const UploadBatch& batch) { return pool_.run(batch); },
          options.save_to.part_bytes, "mirror", log_) {
  pusher_.sweep_next();
  worker_.give([this] {
    try {
      if (is_root_) return lead();
      pool_.serve();
    } catch (const std::exception& error) {
      log_.debug("{}", error.what());  // A rank has left by an exception, which says more.
    }
  });
}

Mirror::~Mirror() { end(); }

void Mirror::end() noexcept {
  constexpr double grace_seconds = 10;
  const bool unwinding = std::uncaught_exceptions() > exceptions_;
  try {
    if (is_root_ && !unwinding && !waited_) wait();
  } catch (const std::exception& error) {
    log_.error("{}", error.what());
  }
  {
    const std::scoped_lock lock(mutex_);
    ending_ = true;
    changed_.notify_all();
  }
  // The other ranks go on serving for as long as rank 0 may wait.
  pool_.call_off(unwinding ? 0 : options_.save_to.wait_seconds + grace_seconds);
  remote_.bucket->cancel();
  pool_.give_up_in(grace_seconds);
  worker_.wait_until_idle();
}

void Mirror::follow(const Catalog& run) {
  if (!run.has_saved()) return;
  const std::scoped_lock lock(mutex_);
  if (!wanted_) behind_.restart();
  wanted_ = run;
  status_.wanted = run.history().current;
  ++changes_;
  waited_ = false;
  changed_.notify_all();
}

Mirrored Mirror::status() {
  const std::scoped_lock lock(mutex_);
  Mirrored status = status_;
  status.behind_seconds = wanted_ ? behind_.seconds() : 0;
  status.problem = failure_ ? failure_->what() : "";
  return status;
}

void Mirror::wait() {
  std::unique_lock lock(mutex_);
  const auto earlier_attempts = attempts_started_;
  waited_ = hurry_ = true;
  changed_.notify_all();
  for (const Stopwatch waited; wanted_; changed_.wait_for(lock, std::chrono::milliseconds(100))) {
    const bool lasting =
        failure_ && failed_attempt_ > earlier_attempts && failure_->kind() != ErrorKind::io &&
        failure_->kind() != ErrorKind::unreachable && failure_->kind() != ErrorKind::absent;
    if (lasting || waited.seconds() >= options_.save_to.wait_seconds) {
      throw Error(
          failure_ ? failure_->kind() : ErrorKind::io,
          fmt::format("version {} is committed in the folder, and is not in the bucket after a "
                      "wait of {:.0f} s{}",
                      status_.wanted, waited.seconds(), failure_ ? ": " + failure_->cause() : ""),
          {.path = remote_.paths.root(), .tensor = failure_ ? failure_->site().tensor : ""});
    }
    ProgressListener::note();
  }
}

std::optional<Error> Mirror::attempt(const Catalog& run) {
  try {
    if (!pusher_.push(run)) {
      log_.info("version {} is not in the folder, so the mirror goes on with the next",
                run.history().current);
      return std::nullopt;
    }
  } catch (...) {
    pusher_.sweep_next();
    return current_error();
  }
  {
    const std::scoped_lock lock(mutex_);
    if (std::exchange(status_.version, run.history().current) != run.history().current) {
      log_.info("version {} is in {}; the mirror was {:.1f} s behind", status_.version,
                remote_.paths.root().string(), behind_.seconds());
    }
  }
  try {
    pusher_.index().prune(run, options_.keep);
  } catch (const std::exception& error) {
    log_.warning("old versions stay in the bucket for now: {}", error.what());
  }
  return std::nullopt;
}

void Mirror::lead() {
  constexpr double first_delay_seconds = 0.25;
  constexpr double longest_delay_seconds = 60;
  double delay_seconds = first_delay_seconds;
  std::unique_lock lock(mutex_);
  for (;;) {
    changed_.wait(lock, [&] { return wanted_ || ending_; });
    if (ending_) break;
    const Catalog run = *wanted_;
    const auto change = changes_;
    const auto number = ++attempts_started_;
    const Stopwatch since_start;
    hurry_ = false;
    lock.unlock();
    auto failure = attempt(run);
    lock.lock();
    if (failure && failure->kind() == ErrorKind::absent && change != changes_)
      continue;  // It was pruned.
    failure_ = std::move(failure);
    failed_attempt_ = number;
    if (!failure_) {
      if (change == changes_) wanted_.reset();
      behind_ = since_start;
      delay_seconds = first_delay_seconds;
    }
    changed_.notify_all();
    if (!failure_ || ending_) continue;
    log_.warning("the mirror is {:.0f} s behind, and tries version {} again in {:g} s: {}",
                 behind_.seconds(), status_.wanted, delay_seconds, failure_->what());
    changed_.wait_for(lock, std::chrono::duration<double>(delay_seconds),
                      [&] { return hurry_ || ending_; });
    delay_seconds =
        hurry_ ? first_delay_seconds : std::min(2 * delay_seconds, longest_delay_seconds);
  }
  lock.unlock();
  pool_.dismiss();
}

}  // namespace shardkeep
