#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "layout/rank_set.hpp"
#include "layout/region.hpp"

namespace shardkeep {

/// A region cut evenly into tiles, and who holds each. A regular placement is one or two of these
/// at any rank count, which keeps the description of a job small.
struct Tiling {
  /// The `axis` of cuts that go through the region's run of elements and not through its box.
  static constexpr int flat_axis = -1;

  Region whole;
  int axis = flat_axis;
  int count = 1;
  std::int64_t unit = 1;  ///< Cuts fall on multiples of it.
  RankSet holders;        ///< Of tile 0.
  int rank_stride = 0;    ///< The holders of each tile are those of the one before, plus this.

  [[nodiscard]] Region tile(int index) const;
  /// The tile that holds the tensor's element number `element`, if one does.
  [[nodiscard]] std::optional<int> tile_at(const Shape& shape, std::int64_t element) const;
  /// A range of tiles that has all those with elements in `global`, and maybe others.
  [[nodiscard]] Range tiles_near(const Shape& shape, Range global) const;
  [[nodiscard]] std::vector<int> tiles_of(int rank) const;

  [[nodiscard]] bool holds(int rank, int index) const {
    return holders.contains(rank - index * rank_stride);
  }
  /// The tile's holders in rising order, starting over after the last.
  [[nodiscard]] int holder(int index, std::int64_t turn) const {
    return holders[static_cast<int>(turn % holders.size())] + index * rank_stride;
  }

  bool operator==(const Tiling&) const = default;
  static auto fields(auto& self) {
    return std::tie(self.whole, self.axis, self.count, self.unit, self.holders, self.rank_stride);
  }
};

struct HeldRegion {
  Region region;
  RankSet holders;
};

/// Joins distinct canonical regions, in their sorted order, into as few tilings as it readily can.
[[nodiscard]] std::vector<Tiling> tile_regions(const std::vector<HeldRegion>& regions);

}  // namespace shardkeep
