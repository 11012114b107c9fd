#include "engine/capture.hpp"

#include <algorithm>

#include "base/copy.hpp"
#include "base/error.hpp"
#include "base/file.hpp"
#include "device/piece.hpp"

namespace shardkeep {
namespace {

constexpr std::int64_t cache_line_bytes = 64;
/// A range of this size lies in its page as it does in its tensor, so direct I/O needs no copy of
/// it.
constexpr std::int64_t paged_bytes = 256 << 10;

std::int64_t room_for(const TileRange& range) {
  return round_up(range.bytes.size(), cache_line_bytes) +
         (range.bytes.size() < paged_bytes ? 0 : direct_alignment);
}

}  // namespace

Capture::Capture(std::span<const TensorLayout> layouts, std::span<const Round> plan,
                 const std::set<std::string>& lazy, int rank, std::int64_t cap_bytes)
    : layouts_(layouts) {
  for (int tensor = 0; tensor < std::ssize(layouts); ++tensor) {
    if (lazy.contains(layouts[tensor].facts.key.component)) lazy_tensors_.push_back(tensor);
  }
  std::vector<std::vector<TileRange>> rounds;
  std::vector<TileRange> taken;
  // Buffers change in the forward pass, before any fence, so they are copied whatever the cap.
  for (const Round& round : plan) {
    auto& others = rounds.emplace_back();
    for (const TileRange& range : ranges_taken(layouts, round, rank)) {
      const TensorFacts& facts = layouts[range.tensor].facts;
      if (lazy.contains(facts.key.component)) continue;
      (facts.buffer ? taken : others).push_back(range);
      if (facts.buffer) cap_bytes -= room_for(range);
    }
  }
  for (live_rounds_ = static_cast<int>(rounds.size()); live_rounds_ > 0; --live_rounds_) {
    const auto& ranges = rounds[live_rounds_ - 1];
    for (const TileRange& range : ranges) cap_bytes -= room_for(range);
    if (cap_bytes < 0) break;
    taken.insert(taken.end(), ranges.begin(), ranges.end());
  }

  std::ranges::sort(taken);
  for (const TileRange& range : taken) {
    std::int64_t padding = 0;
    if (range.bytes.size() >= paged_bytes) {
      const TensorLayout& layout = layouts[range.tensor];
      const auto size = element_bytes(layout.facts.dtype);
      const auto start =
          global_index(layout.facts.shape, layout.region(range.tile), range.bytes.begin / size);
      padding = (start * size - bytes_) & (direct_alignment - 1);
    }
    const bool may_join = range.bytes.size() >= paged_bytes || continues_last(range);
    add(range, may_join ? bytes_ + padding : round_up(bytes_, cache_line_bytes));
  }
}

Capture::Capture(std::span<const TensorLayout> layouts, std::span<const PlacedRange> places)
    : layouts_(layouts) {
  for (const auto& [range, offset] : places) add(range, offset);
}

bool Capture::continues_last(const TileRange& range) const {
  return !ranges_.empty() && ranges_.back().tensor == range.tensor &&
         ranges_.back().tile == range.tile && ranges_.back().bytes.end == range.bytes.begin;
}

void Capture::add(const TileRange& range, std::int64_t offset) {
  if (continues_last(range) && offset == offsets_.back() + ranges_.back().bytes.size()) {
    ranges_.back().bytes.end = range.bytes.end;
  } else {
    ranges_.push_back(range);
    offsets_.push_back(offset);
  }
  bytes_ = std::max(bytes_, offset + range.bytes.size());
}

const TensorKey& Capture::key_of(int tensor) const { return layouts_[tensor].facts.key; }

bool Capture::has_unwatched() const {
  return std::ranges::any_of(layouts_, [](const TensorLayout& layout) {
    return layout.facts.unwatched && !layout.facts.buffer;
  });
}

void Capture::redirect(LocalTiles& tiles, std::span<std::byte> memory) const {
  for (std::size_t i = 0; i < ranges_.size(); ++i) tiles.redirect(ranges_[i], &memory[offsets_[i]]);
}

Capture::Which Capture::kind_of(int tensor) const {
  return layouts_[tensor].facts.is_urgent() ? Which::urgent : Which::others;
}

std::vector<DeviceCapture::Copy> Capture::on_devices(const LocalTiles& tiles,
                                                     std::span<std::byte> memory) const {
  std::vector<DeviceCapture::Copy> copies;
  for (std::size_t i = 0; tiles.some_device() != nullptr && i < ranges_.size(); ++i) {
    const auto& [tensor, tile, bytes] = ranges_[i];
    if (const DeviceArray* array = array_of(tiles.piece(tensor, tile))) {
      copies.push_back({{{array, bytes}, memory.subspan(offsets_[i], bytes.size())},
                        tensor,
                        kind_of(tensor) == Which::urgent});
    }
  }
  return copies;
}

bool Capture::is_for_host(const LocalTiles& tiles, const TileRange& range, Which which) const {
  return kind_of(range.tensor) == which &&
         array_of(tiles.piece(range.tensor, range.tile)) == nullptr;
}

bool Capture::has(const LocalTiles& tiles, Which which) const {
  return std::ranges::any_of(ranges_,
                             [&](const auto& one) { return is_for_host(tiles, one, which); });
}

void Capture::copy(const LocalTiles& tiles, std::span<std::byte> memory, Which which) const {
  for (std::size_t i = 0; i < ranges_.size(); ++i) {
    const auto& [tensor, tile, bytes] = ranges_[i];
    if (!is_for_host(tiles, ranges_[i], which)) continue;
    try {
      Piece& piece = tiles.piece(tensor, tile);
      const auto out = memory.subspan(offsets_[i], bytes.size());
      if (const std::byte* live = piece.address()) {
        copy_past_cache(live + bytes.begin, out);
      } else {
        piece.read(bytes.begin, out);
      }
    } catch (...) {
      throw current_error({.tensor = layouts_[tensor].facts.key.text()});
    }
  }
}

}  // namespace shardkeep
