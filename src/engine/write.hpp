#pragma once

#include "engine/save_plan.hpp"

namespace shardkeep {

/// Collective. Writes the tensors into new files in `folder`, and returns once they are durable
/// and read back. On rank 0 it then lists the files and tensors in `manifest`.
void write_tensors(Comm& comm, const SavePlan& plan, const LocalTiles& tiles,
                   const fs::path& folder, const Transfer& transfer, Scratch& scratch,
                   Manifest& manifest);

}  // namespace shardkeep
