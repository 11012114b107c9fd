// Rows by id. Only its holder knows which rows a rank has, since that is as large as the tensor.
#pragma once

#include <memory>
#include <span>

#include "layout/region.hpp"

namespace shardkeep {

/// A rank's rows in the order of their ids, which is that of its tile. So, as with a region, what
/// the rank has of any block is one range of the tile.
class RowOrder {
 public:
  /// The ids lie in `allowed`, and each comes once; otherwise it is `misuse`. While a result lives,
  /// the same ids are not sorted again.
  [[nodiscard]] static std::shared_ptr<const RowOrder> of(std::span<const std::int64_t> ids,
                                                          Range allowed);

  [[nodiscard]] std::int64_t size() const { return std::ssize(keys_); }
  /// In the global tensor.
  [[nodiscard]] std::int64_t global_row(std::int64_t place) const {
    return static_cast<std::int64_t>(keys_[place] >> local_bits_);
  }
  /// A function of the place. It holds what it needs, so a loop that stores bytes reloads nothing.
  [[nodiscard]] auto local_rows() const {
    return [keys = keys_.data(), mask = (std::uint64_t{1} << local_bits_) - 1](std::int64_t place) {
      return static_cast<std::int64_t>(keys[place] & mask);
    };
  }
  /// Whether the local tensor has them in this order.
  [[nodiscard]] bool is_as_held() const { return is_as_held_; }
  [[nodiscard]] std::uint64_t digest() const { return digest_; }
  /// The bytes of the tile that lie in the range `global` of the tensor's.
  [[nodiscard]] Range local_bytes(Range global, std::int64_t row_bytes) const;

 private:
  RowOrder(std::span<const std::int64_t> ids, Range allowed, std::uint64_t digest);

  std::vector<std::uint64_t> keys_;  // The global row, and in the low bits the local one.
  int local_bits_;
  bool is_as_held_;
  std::uint64_t digest_;
};

/// The rows of `piece` in that order. With `at_once`, as for a device, `piece` is read or written
/// in one call, through a copy.
[[nodiscard]] std::shared_ptr<Piece> piece_in_order(std::shared_ptr<Piece> piece,
                                                    std::shared_ptr<const RowOrder> order,
                                                    std::int64_t row_bytes, bool at_once);

}  // namespace shardkeep
