// Which rank handles which block, and when. A pure function of the layouts.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "layout/tensor_layout.hpp"

namespace shardkeep {

/// A round has at most this many blocks of one rank, which bounds the datasets that are open.
inline constexpr std::int64_t max_blocks_per_round = 1024;

[[nodiscard]] constexpr std::int64_t block_count(std::int64_t bytes, std::int64_t block_bytes) {
  return (bytes + block_bytes - 1) / block_bytes;
}

/// A block that this rank owns: it hashes the block, and writes or reads it.
struct OwnedBlock {
  int tensor = 0;
  Range bytes;            ///< In the tensor.
  std::int64_t turn = 0;  ///< Chooses among the holders of a tile.
  /// Blocks of one tensor and lane come from one buffer, in order. Lane 0 has those that are
  /// assembled from fragments. In the others each block is the range `local` of one local `tile`.
  int lane = 0;
  TileId tile;
  Range local;
};

/// Bytes of a local tile that belong to a block which `owner` owns.
struct LentBytes {
  int tensor = 0;
  TileId tile;
  Range local;
  int owner = 0;
};

/// Each list is in the order of tensor, block and tile, so both ends of a message agree on it.
struct Round {
  std::vector<OwnedBlock> owned;
  std::vector<LentBytes> lent;
  /// For each lane, the tensors that any rank has in it. The same on all ranks.
  std::vector<std::vector<int>> lanes;
};

struct PlanRequest {
  Direction direction = Direction::save;
  int rank = 0;
  int ranks = 1;
  std::int64_t block_bytes = 0;
  std::int64_t round_bytes = 0;  ///< What one rank may own in a round; at least a block.
};

/// One rank's part. All ranks get the same number of rounds.
[[nodiscard]] std::vector<Round> plan_rounds(std::span<const TensorLayout> layouts,
                                             const PlanRequest& request);

/// What one tile has of a block.
struct Fragment {
  TileId tile;
  Range local;  ///< Bytes of the tile.
};

/// The fragments of a byte range of the tensor, in the order of their tiles.
[[nodiscard]] std::vector<Fragment> fragments_of(const TensorLayout& layout, Range bytes);

/// The holder that gives a tile's fragment to the block's owner in a save.
[[nodiscard]] int supplier_of(const TensorLayout& layout, TileId tile, int owner,
                              std::int64_t turn);

}  // namespace shardkeep
