#include "layout/plan.hpp"

#include <algorithm>
#include <utility>

namespace shardkeep {

Planner::Planner(std::span<const TensorLayout> layouts, const PlanRequest& request)
    : request_(request), holders_(layouts, request.direction, request.ranks, request.block_bytes) {
  if (request.files != nullptr) {
    runs_ = request.files->runs();
    run_owners_ =
        request.files->owners_of_runs(request.ranks, [&](BlockId block, std::int64_t turn) {
          if (request.whole != nullptr) return request.whole->holder_of(block);
          const auto [rank, fragment] = holders_.choose(block, turn);
          return 3 * fragment.local.size() >= 2 * holders_.bytes_of(block).size() ? rank : -1;
        });
  }
  for (int tensor = 0; tensor < std::ssize(layouts); ++tensor) {
    const TensorLayout& layout = layouts[tensor];
    if (layout.tilings.empty()) continue;
    layout.is_by_id() ? add_by_id(tensor, layout) : add(tensor, layout);
    blocks_before_ += block_count(layout.facts.bytes(), request_.block_bytes);
  }
}

int Planner::owner_of(BlockId block) {
  if (const auto run = first_run_from(block); run < runs_.size() && runs_[run].first <= block)
    return run_owners_[run];
  return request_.whole != nullptr ? request_.rank : holders_.choose(block).rank;
}

std::size_t Planner::first_run_from(BlockId block) const {
  return std::ranges::lower_bound(runs_, block, {}, &BlockRun::last) - runs_.begin();
}

Planner::Fragments Planner::fragments_to_plan(int tensor, const TensorLayout& layout) const {
  Fragments fragments;
  if (request_.whole == nullptr) {
    fragments = held_fragments(layout, request_.rank, request_.block_bytes);
  } else {
    for (const BlockId block :
         std::ranges::equal_range(request_.whole->mine, tensor, {}, &BlockId::tensor)) {
      fragments.push_back({block.block, {{}, holders_.bytes_of(block)}});
    }
  }
  const auto held = std::ssize(fragments);
  const BlockId last_block{tensor, block_count(layout.facts.bytes(), request_.block_bytes) - 1};
  for (auto i = first_run_from({tensor, 0}); i < runs_.size() && runs_[i].first <= last_block;
       ++i) {
    if (run_owners_[i] != request_.rank) continue;
    const auto last = std::min(runs_[i].last, last_block).block;
    for (auto block = std::max(runs_[i].first, {tensor, 0}).block; block <= last; ++block)
      fragments.push_back({block, {}});
  }
  std::ranges::inplace_merge(fragments, fragments.begin() + held, {},
                             &Fragments::value_type::first);
  return fragments;
}

void Planner::add(int tensor, const TensorLayout& layout) {
  const WholeBlocks* whole = request_.whole;
  std::int64_t last_block = -1;
  std::int64_t turn = 0;
  int owner = 0;
  for (const auto& [block, held] : fragments_to_plan(tensor, layout)) {
    if (const BlockId id{tensor, block}; std::exchange(last_block, block) != block) {
      turn = holders_.turn_of(id);
      owner = owner_of(id);
      if (owner == request_.rank) {
        const bool is_elsewhere = whole != nullptr && held.local.empty();
        own({tensor, holders_.bytes_of(id), turn, held.tile, held.local,
             is_elsewhere ? whole->holder_of(id) : -1},
            id);
      }
    }
    if (owner != request_.rank && (request_.direction == Direction::restore || whole != nullptr ||
                                   supplier_of(layout, held.tile, owner, turn) == request_.rank)) {
      lent_.push_back({blocks_before_ + block, {tensor, held.tile, held.local, owner}});
    }
  }
}

void Planner::add_by_id(int tensor, const TensorLayout& layout) {
  const auto row_bytes = layout.facts.row_bytes();
  const auto blocks = block_count(layout.facts.bytes(), request_.block_bytes);
  for (BlockId id{tensor, 0}; id.block < blocks; ++id.block) {
    const int owner = owner_of(id);
    const Range bytes = holders_.bytes_of(id);
    if (owner == request_.rank) own({tensor, bytes, 0, {}, {}}, id);
    const Range local = layout.own_rows ? layout.own_rows->local_bytes(bytes, row_bytes) : Range{};
    if (local.empty()) continue;
    held_rows_.push_back({{tensor, request_.rank, bytes, local, {}}, owner});
    if (owner != request_.rank)
      lent_.push_back({blocks_before_ + id.block, {tensor, {}, local, owner}});
  }
}

void Planner::own(const OwnedBlock& block, BlockId id) {
  if (block.bytes.size() > room_bytes_ || std::ssize(owned_.back()) == max_blocks_per_round) {
    starts_.push_back(blocks_before_ + id.block);
    owned_.emplace_back();
    // A link is idle until the first round has been gathered, so that one is short.
    const bool is_first_on_link =
        owned_.size() == 1 && request_.files != nullptr && request_.files->grain().page_bytes > 0;
    room_bytes_ = std::max(request_.block_bytes, request_.round_bytes / (is_first_on_link ? 4 : 1));
  }
  room_bytes_ -= block.bytes.size();
  owned_.back().push_back(block);
}

std::vector<Round> Planner::rounds(const std::vector<Starts>& starts) && {
  std::size_t count = 0;
  for (const Starts& of_rank : starts) count = std::max(count, of_rank.size());
  std::vector<Round> rounds(count);
  for (std::size_t i = 0; i < owned_.size(); ++i) rounds[i].owned = std::move(owned_[i]);
  for (; !lent_.empty(); lent_.pop_front()) {
    const auto& [block, lent] = lent_.front();
    const Starts& of_owner = starts[lent.owner];
    rounds[std::ranges::upper_bound(of_owner, block) - of_owner.begin() - 1].lent.push_back(lent);
  }
  return rounds;
}

int supplier_of(const TensorLayout& layout, TileId tile, int owner, std::int64_t turn) {
  const Tiling& tiling = layout.tilings[tile.tiling];
  return tiling.holds(owner, tile.index) ? owner : tiling.holder(tile.index, turn);
}

std::vector<TileRange> ranges_taken(std::span<const TensorLayout> layouts, const Round& round,
                                    int rank) {
  std::vector<TileRange> ranges;
  ranges.reserve(round.lent.size() + round.owned.size());
  for (const LentBytes& lent : round.lent) ranges.push_back({lent.tensor, lent.tile, lent.local});
  for (const OwnedBlock& block : round.owned) {
    if (block.by_id) {
      for (const HeldRows& held : block.by_id->holders) {
        if (held.rank == rank) ranges.push_back({block.tensor, {}, held.local});
      }
      continue;
    }
    const TensorLayout& layout = layouts[block.tensor];
    for (const auto& [tile, local] : fragments_of(layout, block.bytes)) {
      if (supplier_of(layout, tile, rank, block.turn) == rank)
        ranges.push_back({block.tensor, tile, local});
    }
  }
  return ranges;
}

}  // namespace shardkeep
