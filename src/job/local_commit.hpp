// From the slots to the run folder.
#pragma once

#include "job/committer.hpp"

namespace shardkeep {

/// Collective. Frees slots that have no step which the run folder lacks. If they have the current
/// version, that is verified first, and if it is damaged a new one is made from them. If that
/// fails, they stay.
void free_slots(Context& context, OpenRun& run, LocalSaves& saves, Committer& committer);

}  // namespace shardkeep
