// Arrays whose length changes. They are stored as split rows, with a hint of how many each rank
// had.
#pragma once

#include "state/walker.hpp"

namespace shardkeep {

/// Adds those hints to the values of a save.
void note_dealt_rows(std::span<const TensorLayout> layouts, std::vector<DeclaredValue>& values);

/// The rank's own number of rows, or an even share if the ranks have changed.
[[nodiscard]] std::int64_t rows_dealt_to(int rank, int ranks, const VersionInfo& stored,
                                         const TensorInfo& tensor);

}  // namespace shardkeep
