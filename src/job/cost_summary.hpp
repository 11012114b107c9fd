#pragma once

#include "base/log.hpp"
#include "job/save.hpp"

namespace shardkeep {

/// How long checkpoints have kept this rank's training waiting, since the run was opened.
class CostSummary {
 public:
  /// For a save that has ended.
  void add(Save& save);
  void add_restore(double seconds) { restore_seconds_ += seconds; }
  void add_mirror_wait(double seconds) { mirror_seconds_ += seconds; }

  /// Logs one line, unless no save has ended since the last.
  void tell(const Log& log);

 private:
  struct Saves {
    std::int64_t count = 0;  ///< Of those that succeeded.
    double stall_seconds = 0;
  };

  Stopwatch since_open_;
  Saves versions_;
  Saves local_saves_;
  std::int64_t written_bytes_ = 0;
  double restore_seconds_ = 0;
  double mirror_seconds_ = 0;
  bool is_told_ = false;
};

}  // namespace shardkeep
