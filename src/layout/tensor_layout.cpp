#include "layout/tensor_layout.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "base/error.hpp"

namespace shardkeep {
namespace {

/// Gives the claims of one split their places, and the tensor's global shape.
void place_slabs(std::vector<Claim*>& slabs) {
  std::ranges::sort(slabs, {}, &Claim::position);
  const Claim first = *slabs.front();
  const int axis = first.split_axis;
  Shape shape = first.facts.shape;
  shape[axis] = 0;
  for (Claim* slab : slabs) {
    if (slab->split_axis != axis) {
      fail(ErrorKind::misuse, "rank {} splits axis {} and rank {} axis {}", first.rank, axis,
           slab->rank, slab->split_axis);
    }
    Shape across = slab->facts.shape;
    across[axis] = shape[axis];
    if (across != shape) {
      fail(ErrorKind::misuse, "rank {} has {} and rank {} has {}, which differ outside axis {}",
           first.rank, shape_text(first.facts.shape), slab->rank, shape_text(slab->facts.shape),
           axis);
    }
    for (Region& region : slab->regions) region.box.offset[axis] = shape[axis];
    shape[axis] += slab->facts.shape[axis];
    if (const auto problem = shape_problem(shape, first.facts.dtype)) {
      fail(ErrorKind::misuse, "{}", *problem);
    }
  }
  for (Claim* slab : slabs) slab->facts.shape = shape;
}

/// A claim yields to one of a higher precedence on the same part of the tensor.
void drop_outranked(std::vector<Claim>& claims) {
  if (std::ranges::all_of(claims, [](const Claim& claim) { return claim.precedence == 0; })) return;
  const auto part_of = [](const Claim& claim) {
    const bool is_whole = claim.regions == std::vector{all_of(whole_box(claim.facts.shape))};
    return std::tuple(is_whole, claim.position, is_whole ? std::vector<Region>() : claim.regions);
  };
  std::map<std::tuple<bool, int, std::vector<Region>>, int> highest;
  for (const Claim& claim : claims) {
    int& precedence = highest.try_emplace(part_of(claim), claim.precedence).first->second;
    precedence = std::max(precedence, claim.precedence);
  }
  std::erase_if(claims, [&](const Claim& one) { return one.precedence < highest[part_of(one)]; });
}

TensorFacts agreed_facts(const std::vector<Claim>& claims) {
  const Claim& first = claims.front();
  TensorFacts facts = first.facts;
  for (const Claim& claim : claims) {
    if (claim.facts.dtype != facts.dtype || claim.facts.shape != facts.shape) {
      fail(ErrorKind::misuse, "rank {} has it as {} {} and rank {} as {} {}", first.rank,
           dtype_name(facts.dtype), shape_text(facts.shape), claim.rank,
           dtype_name(claim.facts.dtype), shape_text(claim.facts.shape));
    }
    if (claim.facts.tied_to != facts.tied_to) facts.tied_everywhere = false;
    if (facts.tied_to.empty()) facts.tied_to = claim.facts.tied_to;
    facts.buffer = facts.buffer || claim.facts.buffer;
    facts.may_differ = facts.may_differ || claim.facts.may_differ;
    facts.unwatched = facts.unwatched || claim.facts.unwatched;
    facts.on_device = facts.on_device || claim.facts.on_device;
  }
  return facts;
}

std::vector<HeldRegion> distinct_regions(std::vector<Claim>& claims) {
  std::map<Region, RankSet> holders;
  for (Claim& claim : claims) {
    for (Region& region : claim.regions) {
      auto& [held, ranks] = *holders.try_emplace(canonical(claim.facts.shape, region)).first;
      if (ranks.contains(claim.rank)) {
        fail(ErrorKind::misuse, "rank {} lists {} twice", claim.rank, region_text(held));
      }
      ranks.push_back(claim.rank);
    }
  }
  std::vector<HeldRegion> regions;
  regions.reserve(holders.size());
  for (auto& [region, ranks] : holders) regions.push_back({region, std::move(ranks)});
  return regions;
}

[[noreturn]] void fail_overlap(const Shape& shape, const Tiling& first, const Tiling& second) {
  int one = 0;
  while (!overlap(shape, first.tile(one), second.whole)) ++one;
  int other = 0;
  while (!overlap(shape, first.tile(one), second.tile(other))) ++other;
  fail(ErrorKind::misuse, "{} on rank {} partly overlaps {} on rank {}",
       region_text(first.tile(one)), first.holder(one, 0), region_text(second.tile(other)),
       second.holder(other, 0));
}

void check_cover(const TensorLayout& layout) {
  const Shape& shape = layout.facts.shape;
  std::vector<std::pair<Range, const Tiling*>> sorted;
  sorted.reserve(layout.tilings.size());
  for (const Tiling& tiling : layout.tilings) {
    sorted.emplace_back(bounds(shape, tiling.whole), &tiling);
  }
  std::ranges::sort(sorted);
  std::int64_t covered = 0;
  for (auto one = sorted.begin(); one != sorted.end(); ++one) {
    for (auto other = one + 1; other != sorted.end() && other->first.begin < one->first.end;
         ++other) {
      if (overlap(shape, one->second->whole, other->second->whole)) {
        fail_overlap(shape, *one->second, *other->second);
      }
    }
    covered += one->second->whole.size();
  }
  if (covered != volume(shape)) {
    fail(ErrorKind::misuse, "there is a gap: the ranks hold {} of the {} elements of {}", covered,
         volume(shape), shape_text(shape));
  }
}

}  // namespace

std::vector<TileId> TensorLayout::tiles_of(int rank) const {
  std::vector<TileId> tiles;
  for (int tiling = 0; tiling < std::ssize(tilings); ++tiling) {
    for (const int index : tilings[tiling].tiles_of(rank)) tiles.push_back({tiling, index});
  }
  return tiles;
}

std::string layout_text(const TensorLayout& layout, int ranks) {
  if (!layout.facts.key.holder.empty()) return "per rank";
  if (layout.tilings.empty()) return "empty";
  const Shape& shape = layout.facts.shape;
  std::set<std::size_t> cut_axes;
  bool are_boxes = true;
  bool are_runs = true;
  for (const Tiling& tiling : layout.tilings) {
    for (const Region& tile : {tiling.tile(0), tiling.tile(tiling.count - 1)}) {
      const auto boxes = boxes_of(tile);
      are_boxes = are_boxes && boxes.size() == 1;
      are_runs = are_runs && tile.box.shape == shape;
      for (std::size_t axis = 0; axis < shape.size(); ++axis) {
        if (boxes[0].shape[axis] != shape[axis]) cut_axes.insert(axis);
      }
    }
  }
  const int copies = layout.tilings[0].holders.size();
  if (cut_axes.empty())
    return copies == 1       ? "one rank"
           : copies == ranks ? "replicated"
                             : fmt::format("whole x{}", copies);
  std::string cut = are_runs ? "flat" : "boxes";
  if (are_boxes && cut_axes.size() == 1) cut = fmt::format("split({})", *cut_axes.begin());
  return copies == 1 ? cut : fmt::format("{} x{}", cut, copies);
}

TensorLayout merge_claims(std::vector<Claim> claims, Direction direction) {
  drop_outranked(claims);
  std::map<int, std::vector<Claim*>> groups;
  for (Claim& claim : claims) {
    if (claim.split_axis != Claim::unsplit) groups[claim.group].push_back(&claim);
  }
  for (auto& [group, slabs] : groups) place_slabs(slabs);

  TensorLayout layout{agreed_facts(claims), {}};
  layout.tilings = tile_regions(distinct_regions(claims));
  if (direction == Direction::save) check_cover(layout);
  if (layout.facts.key.holder.empty()) {
    RankSet claimants;
    for (const Claim& claim : claims) claimants.push_back(claim.rank);
    layout.facts.ranks = claimants.triples();
  }
  return layout;
}

}  // namespace shardkeep
