#pragma once

#include <vector>

#include <shardkeep/run.hpp>

#include "store/block_source.hpp"

namespace shardkeep {

/// Reads and checks every tensor that both sides have with one dtype and shape. Needs no MPI.
[[nodiscard]] std::vector<Difference> differences(const std::shared_ptr<BlockSource>& one_source,
                                                  const std::shared_ptr<BlockSource>& other_source,
                                                  const Progress& progress);

}  // namespace shardkeep
