#pragma once

#include <optional>
#include <string>

#include "base/log.hpp"
#include "catalog/paths.hpp"

namespace shardkeep {

enum class Locking { taken, refused, unavailable };

[[nodiscard]] Locking try_lock(const File& file);

/// Makes one process the writer of a run, until it is destroyed or the process ends.
///
/// It is an `fcntl` lock of the open file. One of the process would end as soon as any of its
/// threads closed that file, as a copy of the folder does. `writer.json` says who has it, and holds
/// a token by which a writer notices a successor where locks do not work.
class WriterLock {
 public:
  /// Waits up to `wait_seconds` for another writer to go, and is `busy` after that.
  WriterLock(RunPaths paths, double wait_seconds, const Log& log);
  WriterLock(const WriterLock&) = delete;
  WriterLock& operator=(const WriterLock&) = delete;
  ~WriterLock();

  /// Writes `writer.json`. It is apart from locking so that a full disk can be cleared first.
  /// Without a `job_id`, that of the last writer which had one stays.
  void announce(const std::string& job_id);
  /// `busy` if another writer has announced itself since.
  void require_still_ours() const;

  [[nodiscard]] const std::string& token() const { return token_; }

 private:
  RunPaths paths_;
  std::string folder_key_;
  std::optional<File> file_;
  std::string token_;
};

/// What taking the lock would come to, without taking it or needing write access.
[[nodiscard]] Locking probe_lock(const RunPaths& paths);

/// What `writer.json` says of the last writer, or an empty object.
[[nodiscard]] Json last_writer(const RunPaths& paths);

}  // namespace shardkeep
