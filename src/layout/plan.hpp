// Which rank handles which block, and when. A pure function of the layouts.
#pragma once

#include <cstdint>
#include <deque>
#include <span>
#include <vector>

#include "layout/tensor_layout.hpp"

namespace shardkeep {

/// A round has at most this many blocks of one rank, which bounds the extents of one write.
inline constexpr std::int64_t max_blocks_per_round = 1024;

[[nodiscard]] constexpr std::int64_t block_count(std::int64_t bytes, std::int64_t block_bytes) {
  return (bytes + block_bytes - 1) / block_bytes;
}

/// A block that this rank owns: it hashes the block, and writes or reads it.
struct OwnedBlock {
  int tensor = 0;
  Range bytes;            ///< In the tensor.
  std::int64_t turn = 0;  ///< Chooses among the holders of a tile.
  /// A tile of this rank that has the bytes `local` of the block, which may be all of it.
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
  int component = 0;  ///< In a save, all blocks of a round are of one. They count from 0.
};

struct PlanRequest {
  Direction direction = Direction::save;
  int rank = 0;
  int ranks = 1;
  std::int64_t block_bytes = 0;
  std::int64_t round_bytes = 0;  ///< What one rank may own in a round; at least a block.
};

/// Plans one rank's part. It looks only at the blocks of which that rank holds something.
class Planner {
 public:
  /// The number of the first block in each round of a rank, counted through all tensors.
  using Starts = std::vector<std::int64_t>;

  /// Finds the owners of those blocks, and cuts this rank's own into rounds.
  Planner(std::span<const TensorLayout> layouts, const PlanRequest& request);

  [[nodiscard]] const Starts& starts() const { return starts_; }
  /// Takes the starts of every rank. All ranks get the same number of rounds for each component.
  [[nodiscard]] std::vector<Round> rounds(const std::vector<Starts>& starts) &&;

 private:
  void add(int tensor, const TensorLayout& layout);

  PlanRequest request_;
  std::int64_t turn_bytes_ = 0;
  std::int64_t blocks_before_ = 0;  // Of the tensors that have been added.
  std::int64_t bytes_before_ = 0;
  Starts component_starts_;
  Starts starts_;
  std::vector<std::vector<OwnedBlock>> owned_;           // For each start.
  std::int64_t room_bytes_ = 0;                          // In the last of those.
  std::deque<std::pair<std::int64_t, LentBytes>> lent_;  // With the block's number.
};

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
