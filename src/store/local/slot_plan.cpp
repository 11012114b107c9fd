#include "store/local/slot_plan.hpp"

#include "store/local/slot.hpp"

namespace shardkeep {

SlotPlan SlotPlan::of(const SavePlan& plan, int rank) {
  const auto is_whole = [](const OwnedBlock& block) {
    return block.local.size() == block.bytes.size();
  };
  const auto take = [](std::int64_t& end, std::int64_t bytes) {
    end = place_in_slot(end, bytes) + bytes;
    return end - bytes;
  };
  std::vector<PlacedRange> placed;
  std::int64_t append_offset = seal_bytes;
  for (const Round& round : plan.rounds) {
    for (const OwnedBlock& block : round.owned) {
      if (!is_whole(block)) continue;
      placed.push_back(
          {{block.tensor, block.tile, block.local}, take(append_offset, block.bytes.size())});
    }
  }

  const std::size_t whole_blocks = placed.size();
  std::int64_t blocks_end = append_offset;
  std::int64_t fragments_end = append_offset;
  std::int64_t lead = 0;  // By which the fragments must stay ahead of the blocks.
  for (Round round : plan.rounds) {
    std::erase_if(round.owned, is_whole);
    for (const TileRange& range : ranges_taken(plan.layouts, round, rank))
      placed.emplace_back(range, take(fragments_end, range.bytes.size()));
    for (const OwnedBlock& block : round.owned) take(blocks_end, block.bytes.size());
    lead = std::max(lead, round_up(blocks_end - fragments_end, direct_alignment));
  }
  for (auto& [range, offset] : std::span(placed).subspan(whole_blocks)) offset += lead;
  std::ranges::sort(placed);
  return {std::move(placed), append_offset, fragments_end + lead};
}

}  // namespace shardkeep
