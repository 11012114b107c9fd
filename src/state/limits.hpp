// A save that no manifest could hold is `misuse`, before a byte of it is copied or written.
#pragma once

#include <span>

#include "comm/comm.hpp"
#include "state/walker.hpp"

namespace shardkeep {

/// What an entry is taken to need of a manifest.
[[nodiscard]] std::int64_t tensor_entry_bytes(const TensorKey& key);
[[nodiscard]] std::int64_t value_entry_bytes(const DeclaredValue& value);

void require_within_limits(std::int64_t bytes, std::int64_t tensors);

/// Collective. The same for all that the ranks save together. Of `notes`, it takes rank 0's config,
/// metrics, extra and attributes.
void require_within_limits(Comm& comm, std::span<const TensorLayout> layouts,
                           std::span<const DeclaredValue> values, const VersionInfo& notes);

}  // namespace shardkeep
