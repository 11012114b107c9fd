#pragma once

#include <atomic>
#include <memory>

#include "job/local_writer.hpp"
#include "store/folder/file_sink.hpp"
#include "store/folder/references.hpp"

namespace shardkeep {

/// The commit protocol, from the claim of a number to the pruning. It has a communicator of its
/// own.
class Committer {
 public:
  /// Collective.
  Committer(Context& context, OpenRun& run, LocalWriter& local);

  /// Collective. A save that is in a slot of `local` is sealed there first.
  void commit(SaveOperation& save);

  /// The last version that was committed, or 0, and how long the last save without an error took.
  /// Any thread may ask.
  [[nodiscard]] Version committed() const { return committed_; }
  [[nodiscard]] double last_seconds() const { return last_seconds_; }

 private:
  void refer_to_stored(SaveOrder& order, const fs::path& folder);
  /// Rank 0 gets the tensors that it wrote and that are not finite.
  std::map<TensorKey, NonFinite> write(SaveOperation& save, const fs::path& folder);
  [[nodiscard]] std::optional<Manifest> parent_of(const Manifest& manifest) const;
  /// Whether the program may be in HDF5 or MPI-IO while this thread is.
  [[nodiscard]] bool shares_libraries(const SaveOperation& save);
  void follow_up(SaveOrder& order);

  Context& context_;
  const Options& options_;
  OpenRun& run_;
  LocalWriter& local_writer_;
  Comm comm_;
  UnchangedTensors unchanged_;
  SinkMemory sink_memory_;
  bool told_of_sharing_ = false;
  std::weak_ptr<const SavePlan> remembered_plan_;
  std::atomic<Version> committed_ = 0;
  std::atomic<double> last_seconds_ = 0;
};

}  // namespace shardkeep
