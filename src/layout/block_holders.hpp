#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "layout/file_map.hpp"

namespace shardkeep {

/// What one tile has of a block.
struct Fragment {
  TileId tile;
  Range local;  ///< Bytes of the tile.
};

/// The fragments of a byte range of the tensor, in the order of their tiles.
[[nodiscard]] std::vector<Fragment> fragments_of(const TensorLayout& layout, Range bytes);

/// What a rank holds of each block, in the order of block and tile.
[[nodiscard]] std::vector<std::pair<std::int64_t, Fragment>> held_fragments(
    const TensorLayout& layout, int rank, std::int64_t block_bytes);

/// Chooses a rank for each block among those that hold some of it, without looking at every tile.
/// Each gets blocks in proportion to its share, and all ranks come to the same choice.
class BlockHolders {
 public:
  struct Choice {
    int rank = 0;
    Fragment fragment;  ///< One that the rank holds.
  };

  /// `layouts` must outlive it.
  BlockHolders(std::span<const TensorLayout> layouts, Direction direction, int ranks,
               std::int64_t block_bytes);

  /// In the tensor.
  [[nodiscard]] Range bytes_of(BlockId block) const;
  /// Replicas take turns, which change every few blocks.
  [[nodiscard]] std::int64_t turn_of(BlockId block) const;
  /// Some tile must have a part of the block.
  [[nodiscard]] Choice choose(BlockId block, std::int64_t turn);
  [[nodiscard]] Choice choose(BlockId block) { return choose(block, turn_of(block)); }

 private:
  [[nodiscard]] Fragment choose_tile(BlockId id, std::int64_t turn);
  /// The fragment of the block `bytes` that has this element of the tensor.
  [[nodiscard]] std::optional<Fragment> at(const TensorLayout& layout, Range bytes,
                                           std::int64_t element);

  std::span<const TensorLayout> layouts_;
  bool may_overlap_;
  std::int64_t block_bytes_;
  std::int64_t turn_bytes_ = 0;
  std::vector<std::int64_t> bytes_before_;  // Of each tensor.
  int last_tiling_ = 0;
};

}  // namespace shardkeep
