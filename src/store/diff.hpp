#pragma once

#include <vector>

#include <shardkeep/run.hpp>

#include "store/block_source.hpp"

namespace shardkeep {

/// Reads and checks every tensor that both sides have with one dtype and shape. Needs no MPI.
[[nodiscard]] std::vector<Difference> differences(BlockSource& first, BlockSource& second,
                                                  const Progress& progress);

}  // namespace shardkeep
