#include "layout/block_holders.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace shardkeep {
namespace {

Range elements_of(const TensorLayout& layout, Range bytes) {
  const auto size = element_bytes(layout.facts.dtype);
  return {bytes.begin / size, bytes.end / size};
}

}  // namespace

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

BlockHolders::BlockHolders(std::span<const TensorLayout> layouts, Direction direction, int ranks,
                           std::int64_t block_bytes)
    : layouts_(layouts), may_overlap_(direction == Direction::restore), block_bytes_(block_bytes) {
  // A turn of several blocks keeps each replica's writes long.
  constexpr std::int64_t max_blocks_per_turn = 4;
  std::int64_t total_bytes = 0;
  bytes_before_.reserve(layouts.size());
  for (const auto& layout : layouts) {
    bytes_before_.push_back(total_bytes);
    if (!layout.tilings.empty()) total_bytes += layout.facts.bytes();
  }
  turn_bytes_ = block_bytes * std::clamp<std::int64_t>(total_bytes / block_bytes / ranks / 16, 1,
                                                       max_blocks_per_turn);
}

Range BlockHolders::bytes_of(BlockId block) const {
  return {block.block * block_bytes_,
          std::min((block.block + 1) * block_bytes_, layouts_[block.tensor].facts.bytes())};
}

std::int64_t BlockHolders::turn_of(BlockId block) const {
  return (bytes_before_[block.tensor] + block.block * block_bytes_) / turn_bytes_;
}

BlockHolders::Choice BlockHolders::choose(BlockId block, std::int64_t turn) {
  const TensorLayout& layout = layouts_[block.tensor];
  const Fragment fragment = choose_tile(block, turn);
  return {layout.tilings[fragment.tile.tiling].holder(fragment.tile.index, turn), fragment};
}

Fragment BlockHolders::choose_tile(BlockId id, std::int64_t turn) {
  const TensorLayout& layout = layouts_[id.tensor];
  const Range bytes = bytes_of(id);
  const Shape& shape = layout.facts.shape;
  const Range block = elements_of(layout, bytes);
  const auto middle = block.begin + block.size() / 2;
  const auto central = at(layout, bytes, middle);
  if (central && central->local.size() == bytes.size()) return *central;

  // The block is shared. Probing it at evenly scattered places gives each tile blocks in
  // proportion to its share. Columns are probed within a row, so that one turn has one owner.
  // The cuts of a long tensor's slabs all move alike, so that no slab gains at both its ends.
  Range probed = block;
  auto draw = turn;
  if (central && layout.region(central->tile).box.shape != shape) {
    const auto row = volume(shape) / shape[0];
    if (2 * row <= block.size()) probed = {middle - middle % row, middle - middle % row + row};
  } else if (layout.facts.bytes() > turn_bytes_) {
    draw = id.tensor;
  }
  const double fraction = std::fmod(static_cast<double>(draw) * std::numbers::phi, 1.0);
  const auto offset = static_cast<std::int64_t>(fraction * static_cast<double>(probed.size()));
  if (const auto chosen = at(layout, bytes, probed.begin + offset)) return *chosen;
  if (central) return *central;

  // A restore may want only a little of the block.
  return fragments_of(layout, bytes).front();
}

std::optional<Fragment> BlockHolders::at(const TensorLayout& layout, Range bytes,
                                         std::int64_t element) {
  const Shape& shape = layout.facts.shape;
  const auto count = static_cast<int>(layout.tilings.size());
  for (int tried = 0; tried < count; ++tried) {
    const int tiling = (last_tiling_ + tried) % count;
    if (const auto index = layout.tilings[tiling].tile_at(shape, element)) {
      // Ranks look at different blocks, so where it matters the search must start alike.
      if (!may_overlap_) last_tiling_ = tiling;
      const TileId tile{tiling, *index};
      const Range local = local_range(shape, layout.region(tile), elements_of(layout, bytes));
      return Fragment{tile, local.times(element_bytes(layout.facts.dtype))};
    }
  }
  return std::nullopt;
}

}  // namespace shardkeep
