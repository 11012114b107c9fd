#include "layout/cells.hpp"

#include <algorithm>

namespace shardkeep {
namespace {

struct HeldBox {
  const Box* box;
  int rank;

  [[nodiscard]] Range along(std::size_t axis) const {
    return {box->offset[axis], box->offset[axis] + box->shape[axis]};
  }
};

struct Plane {
  std::size_t axis = 0;
  std::int64_t at = 0;
};

/// Of each axis's middle face within the cell, the one that goes through the fewest boxes. A grid
/// of all faces would be simpler, and have ranks^3 cells for a mesh that is not regular.
std::optional<Plane> choose_plane(const Box& cell, const std::vector<HeldBox>& boxes) {
  std::optional<Plane> best;
  auto fewest = std::ssize(boxes) + 1;
  for (std::size_t axis = 0; axis < cell.shape.size(); ++axis) {
    std::vector<std::int64_t> faces;
    for (const HeldBox& held : boxes) {
      for (const auto face : {held.along(axis).begin, held.along(axis).end}) {
        if (face > cell.offset[axis] && face < cell.offset[axis] + cell.shape[axis])
          faces.push_back(face);
      }
    }
    if (faces.empty()) continue;
    const auto middle = faces.begin() + std::ssize(faces) / 2;
    std::ranges::nth_element(faces, middle);
    const auto crossed = std::ranges::count_if(boxes, [&](const HeldBox& held) {
      return held.along(axis).begin < *middle && *middle < held.along(axis).end;
    });
    if (crossed >= fewest) continue;
    fewest = crossed;
    best = {axis, *middle};
  }
  return best;
}

struct Cutter {
  std::span<const Claim> claims;
  bool fill_gaps = false;
  Direction direction = Direction::save;
  std::vector<HeldRegion> cells{};
  std::size_t gaps = 0;

  /// `boxes` are those that reach into the cell, in rank order.
  bool cut(const Box& cell, const std::vector<HeldBox>& boxes) {
    const auto plane = choose_plane(cell, boxes);
    if (!plane) return add(cell, boxes);
    const auto [axis, at] = *plane;
    const auto cut_side = [&](Range side) {
      Box half = cell;
      half.offset[axis] = side.begin;
      half.shape[axis] = side.size();
      std::vector<HeldBox> inside;
      for (const HeldBox& held : boxes) {
        if (!common_part(held.along(axis), side).empty()) inside.push_back(held);
      }
      return cut(half, inside);
    };
    return cut_side({cell.offset[axis], at}) &&
           cut_side({at, cell.offset[axis] + cell.shape[axis]});
  }

  bool add(const Box& cell, const std::vector<HeldBox>& boxes) {
    RankSet holders;
    for (const HeldBox& held : boxes) {
      if (!holders.contains(held.rank)) holders.push_back(held.rank);
    }
    if (direction == Direction::restore && holders.size() < std::ssize(boxes)) return false;
    if (boxes.empty() && fill_gaps) holders.push_back(claims[gaps++ % claims.size()].rank);
    if (holders.size() > 0)
      cells.push_back({canonical(claims[0].facts.shape, all_of(cell)), std::move(holders)});
    return true;
  }
};

}  // namespace

std::optional<std::vector<HeldRegion>> cut_into_cells(std::span<const Claim> claims, bool fill_gaps,
                                                      Direction direction) {
  std::vector<HeldBox> boxes;
  for (const Claim& claim : claims) {
    for (const Region& region : claim.regions) {
      if (claim.split_axis != Claim::unsplit || region.size() != volume(region.box.shape))
        return std::nullopt;
      boxes.push_back({&region.box, claim.rank});
    }
  }
  Cutter cutter{claims, fill_gaps, direction};
  if (!cutter.cut(whole_box(claims[0].facts.shape), boxes)) return std::nullopt;
  std::ranges::sort(cutter.cells, {}, &HeldRegion::region);
  return std::move(cutter.cells);
}

}  // namespace shardkeep
