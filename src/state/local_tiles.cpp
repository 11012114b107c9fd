#include "state/local_tiles.hpp"

#include <algorithm>
#include <map>

#include "device/piece.hpp"

namespace shardkeep {

LocalTiles::LocalTiles(std::span<const TensorLayout> layouts, const std::vector<Declared>& declared,
                       int rank)
    : tensors_(layouts.size()) {
  std::size_t tensor = 0;
  for (const auto& [claim, pieces, span] : declared) {
    while (layouts[tensor].facts.key != claim.facts.key) ++tensor;
    for (const auto& piece : pieces) {
      if (const DeviceArray* array = array_of(*piece)) device_ = array->device;
    }
    const TensorLayout& layout = layouts[tensor];
    const auto tiles = layout.tiles_of(rank);
    // A split has one region, and only the layout knows where it lies.
    if (pieces.size() == 1 && tiles.size() == 1) {
      tensors_[tensor].push_back({tiles[0], pieces[0]});
      continue;
    }
    if (tiles.empty()) continue;
    std::map<Region, std::shared_ptr<Piece>> by_region;
    for (std::size_t i = 0; i < pieces.size(); ++i) {
      by_region[canonical(layout.facts.shape, claim.regions[i])] = pieces[i];
    }
    for (const TileId tile : tiles) {
      tensors_[tensor].push_back({tile, by_region.at(layout.region(tile))});
    }
  }
}

LocalTiles::LocalTiles(const std::vector<std::shared_ptr<Piece>>& pieces) {
  for (const auto& piece : pieces) tensors_.push_back({{TileId{}, piece}});
}

std::size_t LocalTiles::index_of(int tensor, TileId tile) const {
  return std::ranges::lower_bound(tensors_[tensor], tile, {}, &Held::tile) -
         tensors_[tensor].begin();
}

Piece& LocalTiles::piece(int tensor, TileId tile) const {
  return *tensors_[tensor][index_of(tensor, tile)].piece;
}

std::byte* LocalTiles::address(int tensor, TileId tile, std::int64_t offset_bytes) const {
  const Held& held = tensors_[tensor][index_of(tensor, tile)];
  const auto copy = std::ranges::upper_bound(held.copies, offset_bytes, {},
                                             [](const Copy& one) { return one.bytes.end; });
  if (copy != held.copies.end() && copy->bytes.begin <= offset_bytes) {
    return copy->place + (offset_bytes - copy->bytes.begin);
  }
  std::byte* start = held.piece->address();
  return start == nullptr ? nullptr : start + offset_bytes;
}

void LocalTiles::redirect(const TileRange& range, std::byte* copy) {
  tensors_[range.tensor][index_of(range.tensor, range.tile)].copies.push_back({range.bytes, copy});
}

void LocalTiles::drop_pieces(const std::vector<int>& kept) {
  for (int tensor = 0; tensor < std::ssize(tensors_); ++tensor) {
    if (std::ranges::binary_search(kept, tensor)) continue;
    for (Held& held : tensors_[tensor]) held.piece.reset();
  }
}

}  // namespace shardkeep
