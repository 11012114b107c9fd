#pragma once

#include <memory>
#include <optional>

#include "catalog/catalog.hpp"
#include "engine/block_exchange.hpp"
#include "state/matching.hpp"
#include "store/block_source.hpp"

namespace shardkeep {

/// Collective. Rank 0 finds a version with `find`, and every rank gets a source for it in its
/// `storage`, or null if there was none.
[[nodiscard]] std::shared_ptr<FolderSource> share_version(
    Comm& comm, std::string_view phase, const std::function<std::optional<Located>()>& find,
    std::string_view fingerprint = {}, const StoragePtr& storage = file_system());

/// For `Comm::agree`.
[[nodiscard]] std::string load_fingerprint(const Load& load);

/// Collective. Validates everything, then reads each needed block once in the whole job, checks
/// it, and gives its fragments to the ranks that want them.
Restored restore_state(Comm& comm, const std::shared_ptr<BlockSource>& version, const State& state,
                       const Selection& selection, Scratch& scratch);

}  // namespace shardkeep
