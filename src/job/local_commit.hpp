// The run folder, fed from slots that no save of this job is staged in. Both calls are collective.
#pragma once

#include "job/save_queue.hpp"

namespace shardkeep {

/// Frees slots that have no step which the run folder lacks. If they have the current version, that
/// is verified first, and if it is damaged a new one is made from them. If that fails, they stay.
void free_slots(Context& context, OpenRun& run, SaveQueue& queue);

/// Makes the local save that a resume would take a version, and frees the slots. Nothing if there
/// is none, or the folder has it whole.
[[nodiscard]] std::optional<Version> commit_slots(Context& context, OpenRun& run, SaveQueue& queue);

}  // namespace shardkeep
