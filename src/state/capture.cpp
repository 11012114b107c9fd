#include "state/capture.hpp"

#include <algorithm>

#include "base/copy.hpp"

namespace shardkeep {
namespace {

constexpr std::int64_t cache_line_bytes = 64;

std::vector<TileRange> ranges_taken(const SavePlan& plan, const Round& round, int rank) {
  std::vector<TileRange> ranges;
  ranges.reserve(round.lent.size() + round.owned.size());
  for (const LentBytes& lent : round.lent) ranges.push_back({lent.tensor, lent.tile, lent.local});
  for (const OwnedBlock& block : round.owned) {
    const TensorLayout& layout = plan.layouts[block.tensor];
    for (const auto& [tile, local] : fragments_of(layout, block.bytes)) {
      if (supplier_of(layout, tile, rank, block.turn) == rank)
        ranges.push_back({block.tensor, tile, local});
    }
  }
  return ranges;
}

}  // namespace

Capture::Capture(const SavePlan& plan, int rank, std::int64_t cap_bytes) {
  std::vector<std::vector<TileRange>> rounds;
  std::vector<TileRange> taken;
  // Buffers change in the forward pass, before any fence, so they are copied whatever the cap.
  for (const Round& round : plan.rounds) {
    auto& others = rounds.emplace_back();
    for (const TileRange& range : ranges_taken(plan, round, rank)) {
      const bool buffer = plan.layouts[range.tensor].facts.buffer;
      (buffer ? taken : others).push_back(range);
      if (buffer) cap_bytes -= round_up(range.bytes.size(), cache_line_bytes);
    }
  }
  for (live_rounds_ = static_cast<int>(rounds.size()); live_rounds_ > 0; --live_rounds_) {
    const auto& ranges = rounds[live_rounds_ - 1];
    for (const TileRange& range : ranges)
      cap_bytes -= round_up(range.bytes.size(), cache_line_bytes);
    if (cap_bytes < 0) break;
    taken.insert(taken.end(), ranges.begin(), ranges.end());
  }

  std::ranges::sort(taken);
  for (const TileRange& range : taken) {
    TileRange* last = ranges_.empty() ? nullptr : &ranges_.back();
    if (last != nullptr && last->tensor == range.tensor && last->tile == range.tile &&
        last->bytes.end == range.bytes.begin) {
      last->bytes.end = range.bytes.end;
    } else {
      ranges_.push_back(range);
      offsets_.push_back(bytes_ = round_up(bytes_, cache_line_bytes));
    }
    bytes_ += range.bytes.size();
  }
}

void Capture::redirect(LocalTiles& tiles, std::span<std::byte> memory) const {
  for (std::size_t i = 0; i < ranges_.size(); ++i) tiles.redirect(ranges_[i], &memory[offsets_[i]]);
}

void Capture::copy(const SavePlan& plan, const LocalTiles& tiles, std::span<std::byte> memory,
                   Which which) const {
  for (std::size_t i = 0; i < ranges_.size(); ++i) {
    const auto& [tensor, tile, bytes] = ranges_[i];
    const TensorFacts& facts = plan.layouts[tensor].facts;
    if (facts.buffer != (which == Which::buffers)) continue;
    try {
      Piece& piece = tiles.piece(tensor, tile);
      const auto out = memory.subspan(offsets_[i], bytes.size());
      if (const std::byte* live = piece.address()) {
        copy_past_cache(live + bytes.begin, out);
      } else {
        piece.read(bytes.begin, out);
      }
    } catch (...) {
      throw current_error({.tensor = facts.key.text()});
    }
  }
}

}  // namespace shardkeep
