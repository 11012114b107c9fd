#pragma once

#include <functional>

#include "engine/save_plan.hpp"

namespace shardkeep {

struct WriteRequest {
  const SavePlan& plan;
  const FileSet& files;
  const LocalTiles& tiles;
  const fs::path& folder;
  const Transfer& transfer;
  /// Told how many rounds no longer need their tiles.
  std::function<void(int rounds)> on_rounds_done;
};

/// Collective. Writes the tensors that are not borrowed into new files, and returns once they are
/// durable and read back. On rank 0 it then lists the files and all tensors in `manifest`.
void write_tensors(Comm& comm, const WriteRequest& request, Scratch& scratch, Manifest& manifest);

}  // namespace shardkeep
