// Pieces that are views of other pieces.
#pragma once

#include <memory>

#include "layout/region.hpp"

namespace shardkeep {

/// The bytes of a region of a tensor of `shape`, whose elements from number `first` on are `piece`.
[[nodiscard]] std::shared_ptr<Piece> piece_of_region(std::shared_ptr<Piece> piece,
                                                     const Shape& shape, std::int64_t first,
                                                     const Region& region, DType dtype);

/// The pieces end to end. `starts` has the first byte of each, and then the end.
[[nodiscard]] std::shared_ptr<Piece> joined_pieces(std::vector<std::shared_ptr<Piece>> pieces,
                                                   std::vector<std::int64_t> starts);

/// Gives zeros, and drops what it is given.
[[nodiscard]] std::shared_ptr<Piece> piece_of_gap();

[[nodiscard]] bool can_cast(DType from, DType to);

/// Takes and gives elements of `outer`, and keeps them in `piece` as `inner`.
[[nodiscard]] std::shared_ptr<Piece> cast_piece(std::shared_ptr<Piece> piece, DType inner,
                                                DType outer);

}  // namespace shardkeep
