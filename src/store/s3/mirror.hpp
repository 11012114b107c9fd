#pragma once

#include <mutex>

#include "base/worker.hpp"
#include "store/s3/push.hpp"
#include "store/s3/transfer_pool.hpp"

namespace shardkeep {

/// Keeps a bucket up with a job's run folder, on a thread of each rank. Nothing that the server
/// does or fails to do reaches the job, except through `wait`.
class Mirror {
 public:
  /// Collective. Makes no request.
  Mirror(Comm& comm, RemoteRun remote, const Options& options, bool threads, Log log);
  Mirror(const Mirror&) = delete;
  Mirror& operator=(const Mirror&) = delete;
  /// Waits, unless that has been done or an exception is on its way, and can only log a failure.
  ~Mirror();

  // These are for rank 0, and any of its threads.

  /// The run has changed. Its current version goes first, and then all else that the folder has.
  void follow(const Catalog& run);
  /// Retention has removed these versions from the folder.
  void note_pruned(const std::vector<Version>& versions);
  /// Waits until the bucket has all that the folder has. It throws once the mirror has got no
  /// further for `wait_seconds`, or at once on a failure that waiting will not mend.
  void wait();
  [[nodiscard]] Mirrored status();

 private:
  void lead();
  /// Makes `lead` look at the folder again. The caller has the mutex.
  void ask();
  /// `change` is the count of changes that led to `run`. It ends early for a later one.
  void attempt(const Catalog& run, std::int64_t change);
  [[nodiscard]] bool push_current(const Catalog& run);
  void prune(const Catalog& run, std::int64_t change, bool has_all);
  [[noreturn]] void give_up(std::optional<double> waited_seconds) const;
  void end() noexcept;

  const Options& options_;
  double patience_seconds_;
  bool is_root_;
  Log log_;
  RemoteRun remote_;
  TransferPool pool_;
  Pusher pusher_;

  // These are for the thread of `lead`.
  std::int64_t pushed_change_ = 0;
  bool has_current_ = false;
  int overtaken_ = 0;  // How many changes in a row have gone ahead of older versions.

  std::mutex mutex_;  // It guards all from here to `ending_`.
  SteadyCondition changed_;
  std::optional<Catalog> run_;
  std::set<Version> pruned_;
  std::int64_t changes_ = 0;
  std::int64_t asked_ = 0;  // The bucket is up to date while this and the next are equal.
  std::int64_t done_ = 0;
  std::int64_t attempts_started_ = 0;
  std::int64_t attempts_ended_ = 0;
  std::optional<Error> failure_;  // Of the last attempt.
  Stopwatch failing_;             // Since the first failure after the last upload.
  std::optional<Error> left_out_;
  Mirrored status_;
  Stopwatch behind_;
  bool hurry_ = false;
  bool waited_ = false;
  bool ending_ = false;

  int exceptions_ = std::uncaught_exceptions();
  Worker worker_;
  BeforeFinalize before_finalize_{[this] { end(); }};
};

}  // namespace shardkeep
