#pragma once

#include "state/agreement.hpp"

namespace shardkeep {

/// What this rank needs to know after a restore's first walk. It is not collective.
[[nodiscard]] OtherRanks other_ranks(const Agreement& state, const Walked& mine,
                                     const VersionInfo& stored, int rank, int ranks);

}  // namespace shardkeep
