#pragma once

#include <memory>
#include <span>
#include <vector>

#include "device/array.hpp"
#include "layout/plan.hpp"
#include "state/declared.hpp"

namespace shardkeep {

/// The bytes behind the tiles that this rank holds: the live ones, or copies that stand in for
/// them.
class LocalTiles {
 public:
  LocalTiles() = default;
  /// Both lists are sorted by key.
  LocalTiles(std::span<const TensorLayout> layouts, const std::vector<Declared>& declared,
             int rank);

  /// One tile for each tensor, which is all of it. A piece may be null if all that is used of it
  /// will be redirected.
  explicit LocalTiles(const std::vector<std::shared_ptr<Piece>>& pieces);

  [[nodiscard]] Piece& piece(int tensor, TileId tile) const;
  /// Where a tile's bytes from `offset_bytes` on can be used in place, or null.
  [[nodiscard]] std::byte* address(int tensor, TileId tile, std::int64_t offset_bytes) const;

  /// Any of those that a piece is an array on, or null.
  [[nodiscard]] Device* some_device() const { return device_; }

  /// Makes `copy` the address of a range. The ranges of one tile must come in rising order.
  void redirect(const TileRange& range, std::byte* copy);
  /// Lets go of the pieces, but for those of the `kept` tensors, which are sorted. Another thread
  /// may go on using those, and the copies.
  void drop_pieces(const std::vector<int>& kept);

 private:
  struct Copy {
    Range bytes;
    std::byte* place;
  };
  struct Held {
    TileId tile;
    std::shared_ptr<Piece> piece;
    std::vector<Copy> copies{};
  };

  [[nodiscard]] std::size_t index_of(int tensor, TileId tile) const;

  std::vector<std::vector<Held>> tensors_;
  Device* device_ = nullptr;
};

}  // namespace shardkeep
