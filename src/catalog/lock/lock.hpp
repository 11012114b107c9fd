#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "base/log.hpp"
#include "catalog/lock/lease.hpp"
#include "catalog/lock/writer_watch.hpp"

namespace shardkeep {

[[nodiscard]] Locking try_lock(const File& file);

/// Who asks for a run, and on what terms.
struct LockRequest {
  double wait_seconds = 10;  ///< For a writer that is alive.
  double lease_seconds = 30;
  std::string job_id{};  ///< Without one, that of the last writer which had one stays.
  int restart_count = 0;
};

/// Makes one process the writer of a run, until it is destroyed, the process ends, or a successor
/// finds it silent.
///
/// It has an `fcntl` lock of the open file, which shows at once that a writer has died, and a
/// `Lease`, which holds where locks do not. A lock of the process would end as soon as any of its
/// threads closed that file, as a copy of the folder does.
class WriterLock {
 public:
  /// It is `busy` if another writer is still alive after the wait. From here on no earlier writer
  /// can commit.
  WriterLock(RunPaths paths, LockRequest request, const Log& log);
  WriterLock(const WriterLock&) = delete;
  WriterLock& operator=(const WriterLock&) = delete;
  ~WriterLock();

  /// Writes `writer.json`. It is apart from locking so that a full disk can be cleared first. If
  /// there is still no room, the writer has only its lock. It can then remove files but replace
  /// none, gives way to any writer with a lease, and tries again at each check.
  void announce();
  /// Other hosts have been seen to respect the lock, so a successor may trust it.
  void note_lock_is_shared() const;
  /// `busy` if another writer has taken the run since.
  void require_still_ours() const;
  /// The same, but a failure to find out is no error. It is for when something else has failed.
  void require_not_displaced() const;
  /// The same, and makes no call on a file unless a heartbeat has just failed.
  void heed_heartbeat() const;
  /// Whether one of these has thrown `busy`.
  [[nodiscard]] bool has_said_busy() const { return has_said_busy_; }
  /// As `replace_file`, for a file of the run. It never happens once another writer has the run.
  void replace(const fs::path& path, std::string_view text) const;

  [[nodiscard]] const RunPaths& paths() const { return paths_; }
  [[nodiscard]] const std::string& token() const { return token_; }
  [[nodiscard]] bool has_lease() const;
  /// Whether the writer before may still be running.
  [[nodiscard]] bool has_displaced() const { return has_displaced_; }

 private:
  [[nodiscard]] Locking lock_afresh();
  /// Returns the writer before.
  WriterRecord wait_for_turn(const Log& log);
  void revoke_others();
  // These two need `mutex_` until the writer is announced.
  void finish_announcing() const;
  void require_no_successor() const;

  RunPaths paths_;
  LockRequest request_;
  Log log_;
  std::string folder_key_;
  std::optional<File> file_;
  std::string token_;
  WriterRecord before_;
  bool has_displaced_ = false;
  mutable std::atomic<bool> has_said_busy_ = false;
  mutable std::mutex mutex_;  // Guards what follows, which changes only until it is announced.
  mutable std::unique_ptr<Lease> lease_;
  mutable bool owes_announcement_ = false;
};

/// What taking the lock would come to, without taking it or needing write access.
[[nodiscard]] Locking probe_lock(const RunPaths& paths);

/// Whether it is plain, without waiting, that no writer has the run.
[[nodiscard]] bool has_no_writer(const RunPaths& paths);

}  // namespace shardkeep
