// From the slots to the run folder.
#pragma once

#include "job/committer.hpp"
#include "store/folder/verify.hpp"

namespace shardkeep {

/// Reads this share of a version from storage, and throws `damaged` unless it is whole.
void require_stored_whole(const Located& version, Share share);

/// Collective. Frees slots that have no step which the run folder lacks. If they have the current
/// version, that is verified first, and if it is damaged a new one is made from them. If that
/// fails, they stay.
void free_slots(Context& context, OpenRun& run, LocalSaves& saves, Committer& committer);

}  // namespace shardkeep
