#pragma once

#include <memory>

#include "engine/block_exchange.hpp"
#include "state/matching.hpp"
#include "store/block_source.hpp"

namespace shardkeep {

/// For `Comm::agree`.
[[nodiscard]] std::string load_fingerprint(const Load& load);

/// Collective. Validates everything, then reads each needed block once in the whole job, checks
/// it, and gives its fragments to the ranks that want them. If that changes the ids by which it has
/// placed rows, it does so again.
Restored restore_state(Comm& comm, const std::shared_ptr<BlockSource>& version, const State& state,
                       const Selection& selection, Scratch& scratch);

}  // namespace shardkeep
