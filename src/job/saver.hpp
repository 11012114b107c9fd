#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <string>

#include "base/worker.hpp"
#include "catalog/run_writer.hpp"
#include "engine/incremental.hpp"
#include "policy/launcher.hpp"
#include "store/s3/mirror.hpp"

namespace shardkeep {

/// One save, as it was at the call.
struct SaveOrder {
  std::shared_ptr<const SavePlan> plan;
  LocalTiles tiles;
  std::vector<DeclaredValue> values;
  std::vector<Revision> revisions;
  std::set<std::string> unchanged;  ///< Components that are carried over from the parent.
  Manifest manifest;                ///< What is known before a byte is written.
};

/// Where a background save joins in. Each is optional, and what one throws fails the save.
struct SaveStages {
  std::function<void()> before_start;
  std::function<void(int rounds)> on_rounds_done;
  std::function<void()> before_commit;
};

/// Takes a save from the claim of its number to the pruning after it.
class Saver {
 public:
  /// Collective. `writer` is rank 0's, and null on the others. `mirror` may be null.
  Saver(MPI_Comm comm, const Options& options, RunWriter* writer, Mirror* mirror, Scratch& scratch,
        Log log);

  /// Collective. The commit protocol.
  Version run(SaveOrder& order, const SaveStages& stages = {});

  /// The last version that this committed, even if what follows a commit then failed; or 0. Any
  /// thread may ask.
  [[nodiscard]] Version committed() const { return committed_; }

  /// How long the last save that succeeded took, or 0. Any thread may ask.
  [[nodiscard]] double last_seconds() const { return last_seconds_; }

  [[nodiscard]] const ProgressTimeout& timeout() { return comm_.timeout(); }

  /// The run has changed. The plots and the mirror follow it, off this thread.
  void announce();
  void wait_for_plots() { plotter_.wait_until_idle(); }

 private:
  void write_and_commit(SaveOrder& order, const fs::path& folder, const SaveStages& stages);
  /// Nothing if all is to be written.
  [[nodiscard]] std::optional<FileSet> borrow(SaveOrder& order, const fs::path& folder);

  Comm comm_;
  const Options& options_;
  RunWriter* writer_;
  Mirror* mirror_;
  Scratch& scratch_;
  Log log_;
  Borrower borrower_;
  std::atomic<Version> committed_ = 0;
  std::atomic<double> last_seconds_ = 0;
  Worker plotter_;
};

}  // namespace shardkeep
