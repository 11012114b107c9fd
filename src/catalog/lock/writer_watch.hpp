#pragma once

#include <optional>
#include <string>

#include "base/clock.hpp"
#include "catalog/lock/writer_record.hpp"

namespace shardkeep {

/// What asking for the lock of a run comes to.
enum class Locking { taken, refused, unavailable };

/// Finds out whether the last writer of a run is still there. Its lock cannot tell: a file server
/// keeps that of a dead host for minutes, and some file systems show it to one host alone.
class WriterWatch {
 public:
  enum class Verdict { alive, unknown, gone };

  explicit WriterWatch(RunPaths paths) : paths_(std::move(paths)) {}

  /// Call it several times a second, with what the lock says now. The verdict is `unknown` for no
  /// longer than the writer's lease.
  [[nodiscard]] Verdict look(Locking locking);

  /// As of the last look.
  [[nodiscard]] const WriterRecord& writer() const { return writer_; }

 private:
  /// How long the writer must have been silent to be gone.
  [[nodiscard]] double patience_seconds(Locking locking) const;

  RunPaths paths_;
  WriterRecord writer_;
  std::optional<std::string> heartbeat_;
  bool has_beaten_ = false;
  double silent_seconds_ = 0;
  Stopwatch since_look_;
};

}  // namespace shardkeep
