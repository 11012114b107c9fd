// Replicas that have come to differ are saved for each rank, and each gets its own back. Nothing
// here is collective, and all ranks come to the same result.
#pragma once

#include <shardkeep/options.hpp>

#include "state/agreement.hpp"

namespace shardkeep {

/// For a save. Adds the copies of the `drifted` layouts, and leaves those to their lowest holders.
[[nodiscard]] Agreement with_copies(Agreement state, const std::vector<int>& drifted);

/// Adds this rank's part of those copies to what it has declared. `state` is without them.
void declare_copies(std::vector<Declared>& tensors, const Agreement& state,
                    const std::vector<int>& drifted, int rank);

/// For a restore. The version with this rank's own in place of the values that differed, or nothing
/// if none did or the rank count has changed.
[[nodiscard]] std::optional<VersionInfo> with_own_values(const VersionInfo& stored, int rank,
                                                         int ranks);

/// For a restore. Fills a tensor from its stored copies if the same ranks hold the same parts of it
/// as at the save. Otherwise it is a `mismatch`, unless it is a buffer or `load` takes the lowest
/// rank's. `sources` has the stored tensor for each layout, or -1.
void load_own_copies(Agreement& state, std::vector<Declared>& tensors, std::vector<int>& sources,
                     const VersionInfo& stored, const Load& load, int rank);

}  // namespace shardkeep
