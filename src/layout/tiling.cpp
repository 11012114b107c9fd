#include "layout/tiling.hpp"

#include <numeric>
#include <span>

namespace shardkeep {
namespace {

__extension__ using Wide = __int128;

Range extent_of(const Region& region, int axis) {
  if (axis == Tiling::flat_axis) return region.elements;
  return {region.box.offset[axis], region.box.offset[axis] + region.box.shape[axis]};
}

Region with_extent(Region region, int axis, Range extent) {
  if (axis == Tiling::flat_axis) {
    region.elements = extent;
    return region;
  }
  region.box.offset[axis] = extent.begin;
  region.box.shape[axis] = extent.size();
  return all_of(std::move(region.box));
}

/// Where tile `index` starts, along the axis.
std::int64_t cut(const Tiling& tiling, int index) {
  const Range extent = extent_of(tiling.whole, tiling.axis);
  const Wide units = extent.size() / tiling.unit;
  return extent.begin + static_cast<std::int64_t>(units * index / tiling.count) * tiling.unit;
}

/// The tile that holds the place `distance` from the start of the axis.
int index_at(const Tiling& tiling, std::int64_t distance) {
  const Wide units = extent_of(tiling.whole, tiling.axis).size() / tiling.unit;
  return static_cast<int>((Wide{distance / tiling.unit + 1} * tiling.count - 1) / units);
}

/// The axis along which `next` carries on from `last`, if there is one.
std::optional<int> joining_axis(const Region& last, const Region& next) {
  if (last.box == next.box) {
    return last.elements.end == next.elements.begin ? std::optional(Tiling::flat_axis)
                                                    : std::nullopt;
  }
  if (last.size() != volume(last.box.shape)) return std::nullopt;
  for (int axis = 0; axis < std::ssize(last.box.shape); ++axis) {
    const Range extent = extent_of(next, axis);
    if (extent.begin == extent_of(last, axis).end && with_extent(last, axis, extent) == next) {
      return axis;
    }
  }
  return std::nullopt;
}

int rank_step(const HeldRegion& last, const HeldRegion& next) {
  return next.holders[0] - last.holders[0];
}

/// Describes neighbours as one tiling, which is right only if their sizes fit its cuts.
Tiling join(std::span<const HeldRegion> chain, int axis) {
  Tiling tiling;
  tiling.whole = chain.front().region;
  tiling.holders = chain.front().holders;
  if (chain.size() == 1) return tiling;
  tiling.whole = with_extent(
      tiling.whole, axis,
      {extent_of(chain.front().region, axis).begin, extent_of(chain.back().region, axis).end});
  tiling.axis = axis;
  tiling.count = static_cast<int>(chain.size());
  tiling.rank_stride = rank_step(chain[0], chain[1]);
  tiling.unit = 0;
  for (const auto& held : chain) {
    tiling.unit = std::gcd(tiling.unit, extent_of(held.region, axis).size());
  }
  return tiling;
}

void add_chain(std::span<const HeldRegion> chain, int axis, std::vector<Tiling>& tilings) {
  Tiling all = join(chain, axis);
  bool even = true;
  for (int i = 1; even && i < all.count; ++i) {
    even = cut(all, i) == extent_of(chain[i].region, axis).begin;
  }
  if (even) {
    tilings.push_back(std::move(all));
    return;
  }
  while (!chain.empty()) {
    const auto size = [&](std::size_t i) { return extent_of(chain[i].region, axis).size(); };
    std::size_t equal = 1;
    while (equal < chain.size() && size(equal) == size(0)) ++equal;
    tilings.push_back(join(chain.first(equal), axis));
    chain = chain.subspan(equal);
  }
}

}  // namespace

Region Tiling::tile(int index) const {
  return with_extent(whole, axis, {cut(*this, index), cut(*this, index + 1)});
}

std::optional<int> Tiling::tile_at(const Shape& shape, std::int64_t element) const {
  const Range local = local_range(shape, whole, {element, element + 1});
  if (local.empty()) return std::nullopt;
  if (axis == flat_axis) return index_at(*this, local.begin);
  for (auto inner = std::ssize(shape) - 1; inner > axis; --inner) element /= shape[inner];
  return index_at(*this, element % shape[axis] - whole.box.offset[axis]);
}

Range Tiling::tiles_near(const Shape& shape, Range global) const {
  const Range local = local_range(shape, whole, global);
  if (local.empty()) return {};
  if (axis != flat_axis) return {0, count};
  return {index_at(*this, local.begin), index_at(*this, local.end - 1) + 1};
}

std::vector<int> Tiling::tiles_of(int rank) const {
  std::vector<int> tiles;
  if (rank_stride == 0 || count <= holders.size()) {
    for (int index = 0; index < count; ++index) {
      if (holds(rank, index)) tiles.push_back(index);
    }
    return tiles;
  }
  for (int i = 0; i < holders.size(); ++i) {
    const int distance = rank - holders[i];
    const int index = distance / rank_stride;
    if (distance % rank_stride == 0 && index >= 0 && index < count) tiles.push_back(index);
  }
  std::ranges::sort(tiles);
  return tiles;
}

std::vector<Tiling> tile_regions(const std::vector<HeldRegion>& regions) {
  std::vector<Tiling> tilings;
  for (std::span rest(regions); !rest.empty();) {
    const auto axis = rest.size() > 1 ? joining_axis(rest[0].region, rest[1].region) : std::nullopt;
    std::size_t length = 1;
    while (axis && length < rest.size() &&
           joining_axis(rest[length - 1].region, rest[length].region) == axis &&
           rest[length - 1].holders.is_shift_of(rest[length].holders) &&
           rank_step(rest[length - 1], rest[length]) == rank_step(rest[0], rest[1])) {
      ++length;
    }
    add_chain(rest.first(length), axis.value_or(Tiling::flat_axis), tilings);
    rest = rest.subspan(length);
  }
  return tilings;
}

}  // namespace shardkeep
