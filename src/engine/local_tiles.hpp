#pragma once

#include <memory>
#include <span>
#include <vector>

#include "engine/declared.hpp"

namespace shardkeep {

/// The bytes behind the tiles that this rank holds.
class LocalTiles {
 public:
  LocalTiles() = default;
  /// Both lists are sorted by key.
  LocalTiles(std::span<const TensorLayout> layouts, const std::vector<Declared>& declared,
             int rank);

  [[nodiscard]] Piece& piece(int tensor, TileId tile) const;
  /// Where a tile's bytes from `offset_bytes` on can be used in place, or null.
  [[nodiscard]] std::byte* address(int tensor, TileId tile, std::int64_t offset_bytes) const;

 private:
  struct Held {
    TileId tile;
    std::shared_ptr<Piece> piece;
  };

  std::vector<std::vector<Held>> tensors_;
};

}  // namespace shardkeep
