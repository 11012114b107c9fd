#include "layout/tensor_layout.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "base/error.hpp"
#include "base/hash.hpp"
#include "layout/cells.hpp"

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
    return std::tuple(is_whole, claim.position, claim.ids_digest,
                      is_whole ? std::vector<Region>() : claim.regions);
  };
  std::map<std::invoke_result_t<decltype(part_of), const Claim&>, int> highest;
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
    facts.has_gaps = facts.has_gaps || claim.facts.has_gaps;
  }
  return facts;
}

std::vector<HeldRegion> distinct_regions(const std::vector<Claim>& claims) {
  std::map<Region, RankSet> holders;
  for (const Claim& claim : claims) {
    for (const Region& region : claim.regions) {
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

using TwoTilings = std::pair<const Tiling*, const Tiling*>;

std::optional<TwoTilings> find_overlap(const TensorLayout& layout) {
  const Shape& shape = layout.facts.shape;
  std::vector<std::pair<Range, const Tiling*>> sorted;
  sorted.reserve(layout.tilings.size());
  for (const Tiling& tiling : layout.tilings) {
    sorted.emplace_back(bounds(shape, tiling.whole), &tiling);
  }
  std::ranges::sort(sorted);
  for (auto one = sorted.begin(); one != sorted.end(); ++one) {
    for (auto other = one + 1; other != sorted.end() && other->first.begin < one->first.end;
         ++other) {
      if (overlap(shape, one->second->whole, other->second->whole))
        return TwoTilings{one->second, other->second};
    }
  }
  return std::nullopt;
}

[[noreturn]] void fail_overlap(const Shape& shape, const Tiling& first, const Tiling& second) {
  int one = 0;
  while (!overlap(shape, first.tile(one), second.whole)) ++one;
  int other = 0;
  while (!overlap(shape, first.tile(one), second.tile(other))) ++other;
  fail(ErrorKind::misuse, "{} on rank {} partly overlaps {} on rank {}; only boxes may",
       region_text(first.tile(one)), first.holder(one, 0), region_text(second.tile(other)),
       second.holder(other, 0));
}

[[noreturn]] void fail_gap(const Shape& shape, std::int64_t held) {
  fail(ErrorKind::misuse, "there is a gap: the ranks hold {} of the {} elements of {}", held,
       volume(shape), shape_text(shape));
}

/// Ids that are hashes, or a wrong count, would otherwise be planned and written for hours.
void require_enough(const TensorFacts& facts, const std::vector<Claim>& claims) {
  constexpr std::int64_t small_bytes = 1 << 30;
  constexpr std::int64_t most_per_held = 1000;
  std::int64_t held = 0;
  for (const Claim& claim : claims) {
    for (const Region& region : claim.regions)
      held = std::min(held + region.size(), volume(facts.shape));
  }
  if (held < volume(facts.shape) && !facts.has_gaps) fail_gap(facts.shape, held);
  if (facts.bytes() > small_bytes && held < volume(facts.shape) / most_per_held) {
    fail(ErrorKind::misuse,
         "the ranks hold under a thousandth of {}, whose gaps would take their room; store what "
         "they hold, and its ids, as dealt rows",
         shape_text(facts.shape));
  }
}

/// A restore cuts as a save does, so that each rank finds its own copy of a cell that had drifted.
void place_regions(TensorLayout& layout, const std::vector<Claim>& claims, Direction direction) {
  TensorFacts& facts = layout.facts;
  layout.tilings = tile_regions(distinct_regions(claims));
  const auto overlapping = find_overlap(layout);
  if (facts.bytes() > 0 && (overlapping || facts.has_gaps)) {
    if (const auto cells = cut_into_cells(claims, facts.has_gaps, direction)) {
      layout.tilings = tile_regions(*cells);
      layout.kind = TensorLayout::Kind::cells;
    } else if (overlapping && direction == Direction::save) {
      fail_overlap(facts.shape, *overlapping->first, *overlapping->second);
    }
  }
  std::int64_t covered = 0;
  for (const Tiling& tiling : layout.tilings) covered += tiling.whole.size();
  if (direction == Direction::save && covered != volume(facts.shape))
    fail_gap(facts.shape, covered);
}

void place_by_id(TensorLayout& layout, const std::vector<Claim>& claims) {
  TensorFacts& facts = layout.facts;
  Tiling all{.whole = all_of(whole_box(facts.shape)), .holders = {}};
  for (const Claim& claim : claims) {
    const auto are_rows = [&](const Region& one) {
      return whole_rows(facts.shape, one).has_value();
    };
    if (!claim.ids_digest &&
        (claim.split_axis != Claim::unsplit || !std::ranges::all_of(claim.regions, are_rows))) {
      fail(ErrorKind::misuse,
           "some ranks hold its rows by id, so rank {} must too, or else hold boxes of whole rows",
           claim.rank);
    }
    all.holders.push_back(claim.rank);
    layout.ids_digest = digest_of(std::array{layout.ids_digest, claim.ids_digest.value_or(0)});
  }
  layout.tilings = {std::move(all)};
  layout.kind = TensorLayout::Kind::by_id;
  facts.tied_to.clear();
  facts.unwatched |= facts.on_device && !std::ranges::all_of(claims, [](const Claim& claim) {
                       return claim.ids_digest.has_value();
                     });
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
  if (layout.is_by_id()) return "by id";
  if (layout.kind == TensorLayout::Kind::cells) return "boxes";
  if (!layout.dealt_rows.empty()) return "dealt";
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
  std::vector<std::int64_t> dealt_rows;
  for (Claim& claim : claims) {
    if (claim.is_dealt) {
      dealt_rows.resize(claim.rank);
      dealt_rows.push_back(claim.facts.shape[0]);
    }
    if (claim.split_axis != Claim::unsplit) groups[claim.group].push_back(&claim);
  }
  for (auto& [group, slabs] : groups) place_slabs(slabs);

  TensorLayout layout{
      .facts = agreed_facts(claims), .tilings = {}, .dealt_rows = std::move(dealt_rows)};
  if (direction == Direction::save) require_enough(layout.facts, claims);
  if (std::ranges::none_of(claims,
                           [](const Claim& claim) { return claim.ids_digest.has_value(); })) {
    place_regions(layout, claims, direction);
  } else if (layout.facts.bytes() > 0) {
    place_by_id(layout, claims);
  }
  if (layout.facts.key.holder.empty()) {
    RankSet claimants;
    for (const Claim& claim : claims) claimants.push_back(claim.rank);
    layout.facts.ranks = claimants.triples();
  }
  return layout;
}

}  // namespace shardkeep
