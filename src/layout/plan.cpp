#include "layout/plan.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <optional>
#include <utility>

namespace shardkeep {
namespace {

/// Replicas take turns at up to this many blocks, which keeps each one's writes long.
constexpr std::int64_t max_blocks_per_turn = 4;

Range elements_of(const TensorLayout& layout, Range bytes) {
  const auto size = element_bytes(layout.facts.dtype);
  return {bytes.begin / size, bytes.end / size};
}

/// Finds the tile whose holders should own a block, without looking at every tile.
class TileChooser {
 public:
  TileChooser(const TensorLayout& layout, Direction direction)
      : layout_(layout),
        shape_(layout.facts.shape),
        may_overlap_(direction == Direction::restore) {}

  struct Choice {
    TileId tile;
    Range local;  // Elements of the tile.
  };

  /// Some tile must have a part of the block.
  Choice choose(Range bytes, std::int64_t turn) {
    const Range block = elements_of(layout_, bytes);
    // A range that has most of the block has its middle.
    const auto middle = block.begin + block.size() / 2;
    const auto central = at(middle, block);
    if (central && central->local.size() * 3 >= block.size() * 2) return *central;

    // The block is shared. Probing it at evenly scattered places gives each tile blocks in
    // proportion to its share. Columns are probed within a row, so that one turn has one owner.
    const double fraction = std::fmod(static_cast<double>(turn) * std::numbers::phi, 1.0);
    Range probed = block;
    if (central && layout_.region(central->tile).box.shape != shape_) {
      const auto row = volume(shape_) / shape_[0];
      if (2 * row <= block.size()) probed = {middle - middle % row, middle - middle % row + row};
    }
    const auto offset = static_cast<std::int64_t>(fraction * static_cast<double>(probed.size()));
    if (const auto chosen = at(probed.begin + offset, block)) return *chosen;
    if (central) return *central;

    // A restore may want only a little of the block.
    const auto fragments = fragments_of(layout_, bytes);

    return Choice{fragments.front().tile, elements_of(layout_, fragments.front().local)};
  }

 private:
  std::optional<Choice> at(std::int64_t element, Range block) {
    const auto count = static_cast<int>(layout_.tilings.size());
    for (int tried = 0; tried < count; ++tried) {
      const int tiling = (last_ + tried) % count;
      if (const auto index = layout_.tilings[tiling].tile_at(shape_, element)) {
        // Ranks look at different blocks, so where it matters the search must start alike.
        if (!may_overlap_) last_ = tiling;
        const TileId tile{tiling, *index};
        return Choice{tile, local_range(shape_, layout_.region(tile), block)};
      }
    }
    return std::nullopt;
  }

  const TensorLayout& layout_;
  const Shape& shape_;
  bool may_overlap_;
  int last_ = 0;
};

/// What a rank holds of each block, in the order of block and tile.
std::vector<std::pair<std::int64_t, Fragment>> held_fragments(const TensorLayout& layout, int rank,
                                                              std::int64_t block_bytes) {
  const Shape& shape = layout.facts.shape;
  const auto size = element_bytes(layout.facts.dtype);
  const auto per_block = block_bytes / size;
  std::vector<std::pair<std::int64_t, Fragment>> held;
  const auto tiles = layout.tiles_of(rank);
  for (const TileId tile : tiles) {
    const Region region = layout.region(tile);
    for (Range local; local.end < region.size();) {
      const auto block = global_index(shape, region, local.end) / per_block;
      local = local_range(shape, region,
                          {block * per_block, std::min((block + 1) * per_block, volume(shape))});
      held.push_back({block, {tile, local.times(size)}});
    }
  }
  if (tiles.size() > 1)
    std::ranges::stable_sort(held, {}, [](const auto& one) { return one.first; });
  return held;
}

/// How many of some rising numbers are below `number`.
std::int64_t count_below(const Planner::Starts& numbers, std::int64_t number) {
  return std::ranges::lower_bound(numbers, number) - numbers.begin();
}

}  // namespace

Planner::Planner(std::span<const TensorLayout> layouts, const PlanRequest& request)
    : request_(request) {
  std::int64_t total_bytes = 0;
  for (const auto& layout : layouts) {
    if (!layout.tilings.empty()) total_bytes += layout.facts.bytes();
  }
  turn_bytes_ = request.block_bytes *
                std::clamp<std::int64_t>(total_bytes / request.block_bytes / request.ranks / 16, 1,
                                         max_blocks_per_turn);
  for (int tensor = 0; tensor < std::ssize(layouts); ++tensor) {
    const TensorLayout& layout = layouts[tensor];
    if (tensor == 0 || (request.direction == Direction::save &&
                        layout.facts.key.component != layouts[tensor - 1].facts.key.component)) {
      component_starts_.push_back(blocks_before_);
      room_bytes_ = 0;
    }
    if (layout.tilings.empty()) continue;
    add(tensor, layout);
    blocks_before_ += block_count(layout.facts.bytes(), request.block_bytes);
    bytes_before_ += layout.facts.bytes();
  }
  component_starts_.push_back(blocks_before_);
}

void Planner::add(int tensor, const TensorLayout& layout) {
  TileChooser chooser(layout, request_.direction);
  std::int64_t last_block = -1;
  std::int64_t turn = 0;
  int owner = 0;
  for (const auto& [block, held] : held_fragments(layout, request_.rank, request_.block_bytes)) {
    if (std::exchange(last_block, block) != block) {
      const Range bytes{block * request_.block_bytes,
                        std::min((block + 1) * request_.block_bytes, layout.facts.bytes())};
      turn = (bytes_before_ + bytes.begin) / turn_bytes_;
      const auto [tile, local] = chooser.choose(bytes, turn);
      owner = layout.tilings[tile.tiling].holder(tile.index, turn);
      if (owner == request_.rank) {
        if (bytes.size() > room_bytes_ || std::ssize(owned_.back()) == max_blocks_per_round) {
          starts_.push_back(blocks_before_ + block);
          owned_.emplace_back();
          room_bytes_ = request_.round_bytes;
        }
        room_bytes_ -= bytes.size();
        owned_.back().push_back(
            {tensor, bytes, turn, tile, local.times(element_bytes(layout.facts.dtype))});
      }
    }
    if (owner != request_.rank && (request_.direction == Direction::restore ||
                                   supplier_of(layout, held.tile, owner, turn) == request_.rank)) {
      lent_.push_back({blocks_before_ + block, {tensor, held.tile, held.local, owner}});
    }
  }
}

std::vector<Round> Planner::rounds(const std::vector<Starts>& starts) && {
  std::vector<Round> rounds;
  auto owned = owned_.begin();
  for (int component = 0; component + 1 < std::ssize(component_starts_); ++component) {
    const auto begin = component_starts_[component];
    const auto end = component_starts_[component + 1];
    const auto rounds_before = [&](const Starts& of_rank, std::int64_t block) {
      return count_below(of_rank, block) - count_below(of_rank, begin);
    };
    std::int64_t count = 0;
    for (const Starts& of_rank : starts) count = std::max(count, rounds_before(of_rank, end));
    const auto first = std::ssize(rounds);
    rounds.resize(first + count, {.owned = {}, .lent = {}, .component = component});
    for (std::int64_t i = 0; i < rounds_before(starts_, end); ++i)
      rounds[first + i].owned = std::move(*owned++);
    for (; !lent_.empty() && lent_.front().first < end; lent_.pop_front()) {
      const auto& [block, lent] = lent_.front();
      rounds[first + rounds_before(starts[lent.owner], block + 1) - 1].lent.push_back(lent);
    }
  }
  return rounds;
}

std::vector<Fragment> fragments_of(const TensorLayout& layout, Range bytes) {
  const Shape& shape = layout.facts.shape;
  const Range block = elements_of(layout, bytes);
  std::vector<Fragment> fragments;
  for (int tiling = 0; tiling < std::ssize(layout.tilings); ++tiling) {
    const Range near = layout.tilings[tiling].tiles_near(shape, block);
    for (auto index = static_cast<int>(near.begin); index < near.end; ++index) {
      const Range local = local_range(shape, layout.region({tiling, index}), block);
      if (local.empty()) continue;
      fragments.push_back({{tiling, index}, local.times(element_bytes(layout.facts.dtype))});
    }
  }
  return fragments;
}

int supplier_of(const TensorLayout& layout, TileId tile, int owner, std::int64_t turn) {
  const Tiling& tiling = layout.tilings[tile.tiling];
  return tiling.holds(owner, tile.index) ? owner : tiling.holder(tile.index, turn);
}

}  // namespace shardkeep
