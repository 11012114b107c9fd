#pragma once

#include <memory>
#include <vector>

#include <shardkeep/placement.hpp>

#include "layout/tensor_layout.hpp"

namespace shardkeep {

/// One tensor of this rank: what it claims, and the bytes of each claimed region.
struct Declared {
  Claim claim;
  std::vector<std::shared_ptr<Piece>> pieces;
};

/// Works a placement out into regions. One that does not fit the local tensor is `misuse`.
[[nodiscard]] Declared declare(TensorKey key, const LocalTensor& local, const Placement& placement,
                               int rank);

}  // namespace shardkeep
