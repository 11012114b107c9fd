#pragma once

#include <memory>
#include <vector>

#include <shardkeep/placement.hpp>

#include "layout/tensor_layout.hpp"

namespace shardkeep {

/// The addresses from a tensor's first byte to its last.
struct MemorySpan {
  int space = 0;
  Range bytes{};

  auto operator<=>(const MemorySpan&) const = default;
};

/// One tensor of this rank: what it claims, and the bytes of each claimed region.
struct Declared {
  Claim claim;
  std::vector<std::shared_ptr<Piece>> pieces;
  MemorySpan span{};  ///< Empty if that is not known.
};

/// Works a placement out into regions. One that does not fit the local tensor is `misuse`.
[[nodiscard]] Declared declare(TensorKey key, const LocalTensor& local, const Placement& placement,
                               int rank);

}  // namespace shardkeep
