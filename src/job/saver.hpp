#pragma once

#include <memory>
#include <optional>
#include <string>

#include "catalog/run_writer.hpp"
#include "engine/save_plan.hpp"
#include "job/worker.hpp"

namespace shardkeep {

/// One save, as it was at the call.
struct SaveOrder {
  std::shared_ptr<const SavePlan> plan;
  LocalTiles tiles;
  std::vector<DeclaredValue> values;
  Manifest manifest;  ///< What is known before a byte is written.
};

/// Takes a save from the claim of its number to the pruning after it.
class Saver {
 public:
  /// Collective. `writer` is rank 0's, and null on the others.
  Saver(MPI_Comm comm, const Options& options, RunWriter* writer, Scratch& scratch, Log log);

  /// Collective. The commit protocol.
  Version run(SaveOrder& order);

  /// The step of the last version that this committed, even if what follows a commit then failed.
  [[nodiscard]] std::optional<std::int64_t> committed_step() const { return committed_step_; }

  /// Has the plots drawn again from the stats, off this thread.
  void redraw();
  void wait_for_plots() { plotter_.wait_until_idle(); }

 private:
  void write_and_commit(SaveOrder& order, const fs::path& folder);

  Comm comm_;
  const Options& options_;
  RunWriter* writer_;
  Scratch& scratch_;
  Log log_;
  std::optional<std::int64_t> committed_step_;
  Worker plotter_;
};

}  // namespace shardkeep
