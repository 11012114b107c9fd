#pragma once

#include <memory>
#include <optional>
#include <string>

#include "base/log.hpp"
#include "catalog/lease.hpp"
#include "catalog/writer_watch.hpp"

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

  /// Writes `writer.json`. It is apart from locking so that a full disk can be cleared first.
  void announce();
  /// Other hosts have been seen to respect the lock, so a successor may trust it.
  void note_lock_is_shared() const;
  /// `busy` if another writer has taken the run since.
  void require_still_ours() const;
  /// As `replace_file`, for a file of the run. It never happens once another writer has the run.
  void replace(const fs::path& path, std::string_view text) const;

  [[nodiscard]] const RunPaths& paths() const { return paths_; }
  [[nodiscard]] const std::string& token() const { return token_; }
  /// Whether the writer before may still be running.
  [[nodiscard]] bool has_displaced() const { return has_displaced_; }

 private:
  [[nodiscard]] Locking lock_afresh();
  /// Returns the writer before.
  WriterRecord wait_for_turn(const Log& log);
  void revoke_others();

  RunPaths paths_;
  LockRequest request_;
  std::string folder_key_;
  std::optional<File> file_;
  std::string token_;
  WriterRecord before_;
  bool has_displaced_ = false;
  std::unique_ptr<Lease> lease_;
};

/// What taking the lock would come to, without taking it or needing write access.
[[nodiscard]] Locking probe_lock(const RunPaths& paths);

/// Whether it is plain, without waiting, that no writer has the run.
[[nodiscard]] bool has_no_writer(const RunPaths& paths);

}  // namespace shardkeep
