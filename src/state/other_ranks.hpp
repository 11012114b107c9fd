#pragma once

#include <optional>

#include "state/agreement.hpp"

namespace shardkeep {

/// What this rank needs to know for a restore's second walk. On all ranks alike, it is nothing if
/// the first walk was enough. It is not collective.
[[nodiscard]] std::optional<OtherRanks> other_ranks(const Agreement& state, const Walked& mine,
                                                    const VersionInfo& stored, int rank, int ranks);

}  // namespace shardkeep
