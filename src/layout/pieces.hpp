// Pieces that are views of other pieces.
#pragma once

#include <algorithm>
#include <memory>

#include "layout/region.hpp"
#include "layout/strided.hpp"

namespace shardkeep {

/// Reads a short run from a piece, or from `memory` if that has the piece's bytes.
[[gnu::always_inline]] inline void transfer_run(Piece& piece, std::byte* memory,
                                                std::int64_t offset, std::span<std::byte> out) {
  memory != nullptr ? copy_run(out.data(), memory + offset, std::ssize(out))
                    : piece.read(offset, out);
}

/// The same for a write.
[[gnu::always_inline]] inline void transfer_run(Piece& piece, std::byte* memory,
                                                std::int64_t offset,
                                                std::span<const std::byte> in) {
  memory != nullptr ? copy_run(memory + offset, in.data(), std::ssize(in))
                    : piece.write(offset, in);
}

/// Cuts the `bytes` from `offset` on where parts meet, and calls `visit(part, offset_in_part,
/// run)`. `starts` has the first byte of each part, and then the end.
void for_each_part(std::span<const std::int64_t> starts, std::int64_t offset, auto bytes,
                   const auto& visit) {
  while (!bytes.empty()) {
    const auto next = std::ranges::upper_bound(starts, offset);
    const auto size = std::min(std::ssize(bytes), *next - offset);
    visit(static_cast<int>(next - starts.begin() - 1), offset - *(next - 1), bytes.first(size));
    offset += size;
    bytes = bytes.subspan(size);
  }
}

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
