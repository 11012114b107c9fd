#include "layout/plan.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <optional>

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
  explicit TileChooser(const TensorLayout& layout) : layout_(layout), shape_(layout.facts.shape) {}

  struct Choice {
    TileId tile;
    Range local;  // Elements of the tile.
  };

  std::optional<Choice> choose(Range bytes, std::int64_t turn) {
    const Range block = elements_of(layout_, bytes);
    // A range that has most of the block has its middle.
    const auto middle = block.begin + block.size() / 2;
    const auto central = at(middle, block);
    if (central && central->local.size() * 3 >= block.size() * 2) return central;

    // The block is shared. Probing it at evenly scattered places gives each tile blocks in
    // proportion to its share. Columns are probed within a row, so that one turn has one owner.
    const double fraction = std::fmod(static_cast<double>(turn) * std::numbers::phi, 1.0);
    Range probed = block;
    if (central && layout_.region(central->tile).box.shape != shape_) {
      const auto row = volume(shape_) / shape_[0];
      if (2 * row <= block.size()) probed = {middle - middle % row, middle - middle % row + row};
    }
    const auto offset = static_cast<std::int64_t>(fraction * static_cast<double>(probed.size()));
    if (const auto chosen = at(probed.begin + offset, block)) return chosen;
    if (central) return central;

    // A restore may want only a little of the block, or none.
    const auto fragments = fragments_of(layout_, bytes);
    if (fragments.empty()) return std::nullopt;
    return Choice{fragments.front().tile, elements_of(layout_, fragments.front().local)};
  }

 private:
  std::optional<Choice> at(std::int64_t element, Range block) {
    const auto count = static_cast<int>(layout_.tilings.size());
    for (int tried = 0; tried < count; ++tried) {
      const int tiling = (last_ + tried) % count;
      if (const auto index = layout_.tilings[tiling].tile_at(shape_, element)) {
        last_ = tiling;
        const TileId tile{tiling, *index};
        return Choice{tile, local_range(shape_, layout_.region(tile), block)};
      }
    }
    return std::nullopt;
  }

  const TensorLayout& layout_;
  const Shape& shape_;
  int last_ = 0;
};

/// Fills one rank's rounds, block by block.
class Schedule {
 public:
  [[nodiscard]] int round() const { return round_; }

  /// Returns the block's lane. `whole_in` is the tile that has all of the block, if one does.
  int add(int tensor, std::int64_t bytes, std::optional<TileId> whole_in,
          std::int64_t round_bytes) {
    if (bytes_ + bytes > round_bytes || blocks_ == max_blocks_per_round) {
      ++round_;
      bytes_ = blocks_ = 0;
      tensor_ = -1;
    }
    bytes_ += bytes;
    ++blocks_;
    if (!whole_in) return 0;
    if (tensor != tensor_) {
      lane_ = 1;
    } else if (*whole_in != tile_) {
      ++lane_;
    }
    tensor_ = tensor;
    tile_ = *whole_in;
    return lane_;
  }

 private:
  int round_ = 0;
  std::int64_t bytes_ = 0;
  std::int64_t blocks_ = 0;
  int tensor_ = -1;
  TileId tile_;
  int lane_ = 0;
};

class Planner {
 public:
  Planner(const PlanRequest& request, std::int64_t total_bytes)
      : request_(request),
        turn_bytes_(request.block_bytes *
                    std::clamp<std::int64_t>(total_bytes / request.block_bytes / request.ranks / 16,
                                             1, max_blocks_per_turn)),
        schedules_(request.ranks) {}

  void add(int tensor, const TensorLayout& layout) {
    std::vector<std::pair<TileId, Region>> mine;
    for (const TileId tile : layout.tiles_of(request_.rank)) {
      mine.emplace_back(tile, layout.region(tile));
    }
    TileChooser chooser(layout);
    const auto size = element_bytes(layout.facts.dtype);
    const auto tensor_bytes = layout.facts.bytes();
    for (std::int64_t at = 0; at < tensor_bytes; at += request_.block_bytes) {
      const Range bytes{at, std::min(at + request_.block_bytes, tensor_bytes)};
      const auto turn = position_ / turn_bytes_;
      const auto choice = chooser.choose(bytes, turn);
      if (!choice) continue;
      position_ += bytes.size();

      const int owner = layout.tilings[choice->tile.tiling].holder(choice->tile.index, turn);
      const Range local = choice->local.times(size);
      const auto whole_in =
          local.size() == bytes.size() ? std::optional(choice->tile) : std::nullopt;
      const int lane = schedules_[owner].add(tensor, bytes.size(), whole_in, request_.round_bytes);
      Round& round = enter(schedules_[owner].round(), lane, tensor);
      if (owner == request_.rank) {
        round.owned.push_back({tensor, bytes, turn, lane, choice->tile, local});
        continue;
      }
      for (const auto& [tile, region] : mine) {
        const Range lent = local_range(layout.facts.shape, region, elements_of(layout, bytes));
        if (!lent.empty() && (request_.direction == Direction::restore ||
                              supplier_of(layout, tile, owner, turn) == request_.rank)) {
          round.lent.push_back({tensor, tile, lent.times(size), owner});
        }
      }
    }
  }

  std::vector<Round> finish() { return std::move(rounds_); }

 private:
  Round& enter(int number, int lane, int tensor) {
    if (number == std::ssize(rounds_)) rounds_.emplace_back();
    auto& lanes = rounds_[number].lanes;
    if (lane >= std::ssize(lanes)) lanes.resize(lane + 1);
    if (lanes[lane].empty() || lanes[lane].back() != tensor) lanes[lane].push_back(tensor);
    return rounds_[number];
  }

  PlanRequest request_;
  std::int64_t turn_bytes_;
  std::int64_t position_ = 0;
  std::vector<Schedule> schedules_;
  std::vector<Round> rounds_;
};

}  // namespace

std::vector<Round> plan_rounds(std::span<const TensorLayout> layouts, const PlanRequest& request) {
  std::int64_t total_bytes = 0;
  for (const auto& layout : layouts) {
    if (!layout.tilings.empty()) total_bytes += layout.facts.bytes();
  }
  Planner planner(request, total_bytes);
  for (int tensor = 0; tensor < std::ssize(layouts); ++tensor) {
    if (!layouts[tensor].tilings.empty()) planner.add(tensor, layouts[tensor]);
  }
  return planner.finish();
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
