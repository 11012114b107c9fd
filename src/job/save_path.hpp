// The one path of every save: through its destinations, one after the other. Those are the run
// folder, or the slots, or the slots and then the folder.
#pragma once

#include <future>

#include "job/open_run.hpp"
#include "job/save.hpp"

namespace shardkeep {

/// Tiers that get a save's blocks in turn, and commit only once all have them. It has a
/// communicator and a thread of its own, so a local save can be made while a version is written.
struct Destination {
  /// Collective.
  Destination(const Context& context, Tier& tier, Scratch& memory, Worker::Manner manner)
      : tiers{&tier},
        comm(context.comm.handle(), context.options.transfer.timeout_seconds,
             context.options.log.level),
        scratch(memory),
        worker(manner) {}

  std::vector<Tier*> tiers;  ///< The last one's commit is that of the save.
  Comm comm;
  Scratch& scratch;
  /// A plan of the destination before, and the one that takes the blocks on from there.
  std::pair<std::shared_ptr<const SavePlan>, std::shared_ptr<const SavePlan>> onward;
  Worker worker;  ///< It runs the background saves that end here.
};

/// All that only the thread which runs a save uses.
struct SaveTask {
  Captured captured;
  HeldComponents lazy{};
  std::vector<DeclaredValue> values{};     ///< This rank's, which are yet to join the manifest.
  std::shared_ptr<const SavePlan> plan{};  ///< By which the staged tiles are read.
  std::vector<Destination*> route{};
  /// The save makes no more calls of HDF5 that a caller must keep away from.
  std::promise<void> laid_out{};
};

/// Collective. Takes a save along its route. After the commit it calls the hooks, and for a version
/// makes the snapshots that are due, and prunes.
void run_save(Context& context, OpenRun& run, SaveTask task, Save& save);

}  // namespace shardkeep
