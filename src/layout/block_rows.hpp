// What the owner of a block has to be told of rows by id: which rank has which.
#pragma once

#include <span>

#include "layout/tensor_layout.hpp"

namespace shardkeep {

/// What one rank has of one block.
struct HeldRows {
  int tensor = 0;
  int rank = 0;
  Range block;                      ///< Bytes of the tensor.
  Range local;                      ///< Bytes of the rank's tile.
  std::vector<std::uint32_t> rows;  ///< Rising, and counted from the block's first.

  static auto fields(auto& self) {
    return std::tie(self.tensor, self.rank, self.block, self.local, self.rows);
  }
};

/// Fills in the `rows` of this rank.
void list_rows(const TensorLayout& layout, HeldRows& held);

struct BlockRows {
  std::vector<HeldRows> holders;  ///< In rank order.
  bool has_gaps = false;
  bool has_repeats = false;
};

/// For a save, a row that no rank has is `misuse`, unless the tensor may have gaps.
[[nodiscard]] BlockRows join_rows(const TensorLayout& layout, Range block,
                                  std::vector<HeldRows> holders, Direction direction);

/// Copies a holder's rows, which lie end to end in `packed`, into their block. If rows repeat,
/// `filled` has a flag for each. One that differs from an earlier holder's is then `misuse`.
void put_rows(const TensorLayout& layout, const HeldRows& held, std::span<const std::byte> packed,
              std::span<std::byte> block, std::vector<bool>* filled);
void take_rows(const TensorLayout& layout, const HeldRows& held, std::span<const std::byte> block,
               std::span<std::byte> packed);

}  // namespace shardkeep
