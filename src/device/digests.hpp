#pragma once

#include <span>
#include <vector>

#include <shardkeep/tensor.hpp>

namespace shardkeep {

struct SizedPiece {
  Piece* piece = nullptr;
  std::int64_t bytes = 0;
};

/// Equal bytes have equal digests, wherever and with whatever strides they lie. Those on a device
/// are folded there, on the thread's current stream, and it is waited for once.
[[nodiscard]] std::vector<std::uint64_t> folded_digests(std::span<const SizedPiece> pieces);

}  // namespace shardkeep
