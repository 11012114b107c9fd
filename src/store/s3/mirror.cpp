#include "store/s3/mirror.hpp"

#include "base/exit_code.hpp"
#include "base/interrupt.hpp"
#include "base/progress.hpp"

namespace shardkeep {

Mirror::Mirror(Comm& comm, RemoteRun remote, const Options& options, bool threads, Log log)
    : options_(options),
      patience_seconds_(std::max(options.save_to.wait_seconds, 1.0)),
      is_root_(comm.is_root()),
      log_(std::move(log)),
      remote_(std::move(remote)),
      pool_(comm.handle(), *remote_.bucket, threads, options.transfer.timeout_seconds,
            std::min(patience_seconds_ / 4, 3600.0)),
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
    Stopwatch silent;
    const ProgressListener listener([&] {
      if (silent.seconds() < patience_seconds_ / 2) return;
      pool_.hold_on();
      silent.restart();
    });
    if (is_root_ && !unwinding && !waited_) wait();
  } catch (const std::exception& error) {
    log_.error("{}", error.what());
    note_unseen_error(current_error());
  }
  {
    const std::scoped_lock lock(mutex_);
    ending_ = true;
    changed_.notify_all();
  }
  // The other ranks go on serving for as long as rank 0 may wait.
  pool_.call_off(unwinding ? 0 : patience_seconds_ + grace_seconds);
  remote_.bucket->cancel();
  pool_.give_up_in(grace_seconds);
  worker_.wait_until_idle();
}

void Mirror::ask() {
  if (!run_) return;
  if (asked_++ == done_) behind_.restart();
  changed_.notify_all();
}

void Mirror::follow(const Catalog& run) {
  if (!run.has_saved()) return;
  const std::scoped_lock lock(mutex_);
  run_ = run;
  status_.wanted = run.history().current;
  ++changes_;
  waited_ = false;
  ask();
}

void Mirror::note_pruned(const std::vector<Version>& versions) {
  if (versions.empty()) return;
  const std::scoped_lock lock(mutex_);
  pruned_.insert(versions.begin(), versions.end());
  ask();
}

Mirrored Mirror::status() {
  const std::scoped_lock lock(mutex_);
  Mirrored status = status_;
  status.behind_seconds = asked_ != done_ ? behind_.seconds() : 0;
  if (const auto& problem = failure_ ? failure_ : left_out_) status.problem = problem->what();
  return status;
}

void Mirror::wait() {
  std::unique_lock lock(mutex_);
  const auto earlier_attempts = attempts_started_;
  waited_ = hurry_ = true;
  ask();  // A reader may have added marks.
  const Stopwatch waited;
  Stopwatch quiet;
  for (auto progress = pool_.progress(); asked_ != done_;
       changed_.wait_for(lock, std::chrono::milliseconds(100), [&] { return asked_ == done_; })) {
    if (const auto now = pool_.progress(); std::exchange(progress, now) != now) quiet.restart();
    if (quiet.seconds() >= patience_seconds_) give_up(patience_seconds_);
    ProgressListener::note();
    lock.unlock();  // The look takes Python's lock, whose holder may want this one.
    fail_if_interrupted();
    lock.lock();
    if (!failure_ || attempts_ended_ <= earlier_attempts) continue;
    if (const auto kind = failure_->kind();
        kind != ErrorKind::io && kind != ErrorKind::unreachable && kind != ErrorKind::absent)
      give_up({});
    // Attempts that keep failing send bytes too, and get no further. One under way may yet pass.
    if (attempts_ended_ == attempts_started_ &&
        std::min(failing_.seconds(), waited.seconds()) >= patience_seconds_)
      give_up(patience_seconds_);
  }
  if (left_out_) throw Error(*left_out_);
}

void Mirror::give_up(std::optional<double> waited_seconds) const {
  std::string cause =
      status_.version == status_.wanted
          ? fmt::format("version {} is in the bucket, and not all else that the folder has",
                        status_.wanted)
          : fmt::format("version {} is committed in the folder, and is not in the bucket",
                        status_.wanted);
  if (waited_seconds)
    cause += fmt::format(" after a wait of {:g} s without progress", *waited_seconds);
  if (!failure_) throw Error(ErrorKind::io, cause, {.path = remote_.paths.root()});
  throw Error(failure_->kind(), fmt::format("{}: {}", cause, failure_->cause()),
              {.path = failure_->site().path.empty() ? remote_.paths.root().string()
                                                     : failure_->site().path,
               .tensor = failure_->site().tensor});
}

bool Mirror::push_current(const Catalog& run) {
  const Version current = run.history().current;
  if (!pusher_.push_current(run)) {
    log_.info("version {} is not in the folder, so the mirror goes on with the next", current);
    return false;
  }
  const std::scoped_lock lock(mutex_);
  if (std::exchange(status_.version, current) != current) {
    log_.info("version {} is in {}; the mirror was {:.1f} s behind", current,
              remote_.paths.root().string(), behind_.seconds());
  }
  return true;
}

void Mirror::attempt(const Catalog& run, std::int64_t change) {
  if (std::exchange(pushed_change_, change) != change) has_current_ = push_current(run);
  if (!has_current_) return;
  // A job that always saves faster than the bucket takes would otherwise never send its best.
  constexpr int most_overtaken = 3;
  const bool has_all = pusher_.push_rest(run, [&] {
    const std::scoped_lock lock(mutex_);
    overtaken_ = changes_ == change || overtaken_ == most_overtaken ? 0 : overtaken_ + 1;
    return overtaken_ == 0;
  });
  prune(run, change, has_all && !pusher_.left_out());
}

void Mirror::prune(const Catalog& run, std::int64_t change, bool has_all) {
  std::unique_lock lock(mutex_);
  // What the folder has pruned can go once the bucket has what was kept in its place.
  const auto pruned = has_all && changes_ == change ? pruned_ : std::set<Version>();
  lock.unlock();
  try {
    pusher_.index().prune(run, options_.keep, pruned);
  } catch (const std::exception& error) {
    log_.warning("old versions stay in the bucket for now: {}", error.what());
    return;
  }
  lock.lock();
  for (const Version version : pruned) pruned_.erase(version);
}

void Mirror::lead() {
  constexpr double first_delay_seconds = 0.25;
  constexpr double longest_delay_seconds = 60;
  double delay_seconds = first_delay_seconds;
  const ProgressListener listener([this] { pool_.note_progress(); });
  std::unique_lock lock(mutex_);
  for (;;) {
    changed_.wait(lock, [&] { return asked_ != done_ || ending_; });
    if (ending_) break;
    const Catalog run = *run_;
    const auto change = changes_;
    const auto asked = asked_;
    const auto uploads = pusher_.uploads();
    const Stopwatch since_start;
    ++attempts_started_;
    hurry_ = false;
    lock.unlock();
    std::optional<Error> failure;
    try {
      attempt(run, change);
    } catch (...) {
      failure = current_error();
      pusher_.sweep_next();
      pushed_change_ = 0;
    }
    lock.lock();
    if (failure && failure->kind() == ErrorKind::absent && change != changes_)
      continue;  // It was pruned.
    attempts_ended_ = attempts_started_;
    if (!failure_ || pusher_.uploads() != uploads) {
      failing_.restart();
      delay_seconds = first_delay_seconds;
    }
    failure_ = std::move(failure);
    if (!failure_) {
      done_ = asked;
      left_out_ = pusher_.left_out();
      behind_ = since_start;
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
