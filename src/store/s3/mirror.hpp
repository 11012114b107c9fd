#pragma once

#include <condition_variable>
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

  /// The run has changed. A change that has not been taken up yet is passed over.
  void follow(const Catalog& run);
  /// Waits until the bucket has the last change. It throws once `wait_seconds` are over, or at once
  /// on a failure that waiting will not mend.
  void wait();
  [[nodiscard]] Mirrored status();

 private:
  void lead();
  /// Returns the failure, if there was one.
  [[nodiscard]] std::optional<Error> attempt(const Catalog& run);
  void end() noexcept;

  const Options& options_;
  bool is_root_;
  Log log_;
  RemoteRun remote_;
  TransferPool pool_;
  Pusher pusher_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::optional<Catalog> wanted_;  // Empty while the bucket is up to date.
  std::int64_t changes_ = 0;
  std::int64_t attempts_started_ = 0;
  std::int64_t failed_attempt_ = 0;
  std::optional<Error> failure_;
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
