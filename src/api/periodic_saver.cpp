#include <atomic>

#include <shardkeep/periodic_saver.hpp>

#include "base/exit_code.hpp"
#include "job/call_scope.hpp"
#include "job/job.hpp"
#include "store/hdf5/gate.hpp"

namespace shardkeep {

class PeriodicSaver::Impl {
 public:
  Impl(std::unique_ptr<Job> job, const State& state, double period_seconds, Locked locked)
      : job_(std::move(job)),
        state_(state),
        period_seconds_(period_seconds),
        locked_(std::move(locked)) {
    job_->context.comm.run_phase("start periodic saves", [&] {
      if (!(period_seconds > 0)) fail(ErrorKind::misuse, "the period must be positive");
      if (!lazy_members(state).empty()) fail(ErrorKind::misuse, "it cannot save a PartitionStore");
      if (!mpi_has_threads())
        fail(ErrorKind::misuse, "it needs MPI_Init_thread with MPI_THREAD_MULTIPLE");
      if (!job_->context.hdf5_has_lock && hdf5::other_uses().hdf5)
        fail(ErrorKind::misuse, "the program uses HDF5 itself, so it needs a thread-safe HDF5");
    });
    save();
    worker_.give([this] { outcome_.attempt([&] { serve(); }); });
  }

  void close() {
    closing_ = true;
    worker_.wait_until_idle();
    note_seen_error(std::exchange(unseen_number_, 0));
    if (const auto error = std::exchange(outcome_, {}).get()) throw Error(*error);
  }

  /// For the ways to end that cannot throw. A later `close` still can.
  void close_or_log() {
    if (std::exchange(has_logged_, true)) return;
    closing_ = true;
    worker_.wait_until_idle();
    if (!outcome_.get()) return;
    logger().error("{}", outcome_.get()->what());
    if (!failed_)
      unseen_number_ = note_unseen_error(*outcome_.get(), !job_->context.comm.is_root());
  }

  /// Unlike a destructor, `exit` may come from a hook, or while the program holds its lock.
  void close_before_finalize() {
    if (CallScope::background_owner() == &job_->context) return;
    closing_ = true;
    for (bool waited = false; !worker_.wait_until_idle(std::chrono::seconds(10));) {
      if (std::exchange(waited, wants_lock_) && waited)
        abort_job("the program is ending, and holds the lock that its last save needs");
    }
    close_or_log();
  }

  /// Makes every rank's thread leave without a last save.
  [[nodiscard]] bool is_unwinding() const {
    return std::uncaught_exceptions() > exceptions_at_start_;
  }

  void give_up() { failed_ = true; }
  [[nodiscard]] const Log& logger() const { return job_->context.log; }

  HomeProcess home;

 private:
  void serve() {
    CallScope::background_owner() = &job_->context;
    Comm& comm = job_->context.comm;
    const std::chrono::duration<double> tick(std::min(period_seconds_, 0.1));
    for (Stopwatch since_save; !comm.all(closing_); std::this_thread::sleep_for(tick)) {
      if (!comm.all(!failed_)) break;
      const bool due = since_save.seconds() >= period_seconds_ ||
                       job_->rules.triggers->take_request(job_->run.writer(), Request::save);
      if (!comm.all(!comm.is_root() || due)) continue;
      try {
        save();
      } catch (const Error& error) {
        logger().error("{}", error.what());
      }
      since_save.restart();
    }
    if (!comm.all(!failed_))
      fail(ErrorKind::misuse, "a rank left by an exception, so there was no last save");
    save();
    job_->close();
  }

  void save() {
    const CallScope scope(&job_->context);
    job_->steps.save({[&] { return capture(); }}, false, job_->steps.saved_step() + 1, {}, {});
  }

  /// Copies all that this rank has, since finding out which part it must write takes a collective.
  Walked capture() {
    Walked walked;
    wants_lock_ = true;
    locked_([&] {
      wants_lock_ = false;
      walked = walk_to_save(state_, job_->context.comm.rank());
      copy_.copy_all(walked.tensors);
    });
    return walked;
  }

  std::unique_ptr<Job> job_;
  const State& state_;
  double period_seconds_;
  Locked locked_;
  StagingMemory copy_;
  std::atomic<bool> closing_ = false;
  std::atomic<bool> failed_ = false;
  std::atomic<bool> wants_lock_ = false;
  bool has_logged_ = false;
  std::uint64_t unseen_number_ = 0;
  int exceptions_at_start_ = std::uncaught_exceptions();
  FirstError outcome_;
  Worker worker_;
  BeforeFinalize before_finalize_{[this] { close_before_finalize(); }};
};

PeriodicSaver::PeriodicSaver(Checkpointer checkpointer, const State& state,
                             std::chrono::duration<double> period, Locked locked) {
  (void)checkpointer.job();
  impl_ = std::make_unique<Impl>(std::move(checkpointer.job_), state, period.count(),
                                 std::move(locked));
}

PeriodicSaver::~PeriodicSaver() {
  forget_if_inherited(impl_);
  if (!impl_) return;
  // The other ranks may never close, and the state may be half changed.
  if (impl_->is_unwinding()) impl_->give_up();
  impl_->close_or_log();
}

void PeriodicSaver::close() {
  forget_if_inherited(impl_);
  if (const auto closing = std::move(impl_)) closing->close();
}

}  // namespace shardkeep
