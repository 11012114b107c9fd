#include "state/fitting.hpp"

#include "base/error.hpp"
#include "device/piece.hpp"
#include "layout/pieces.hpp"

namespace shardkeep {
namespace {

bool have_same_bytes(Piece& one, Piece& other, std::int64_t bytes) {
  constexpr std::int64_t part_bytes = 1 << 20;
  for (std::int64_t at = 0; at < bytes; at += part_bytes) {
    std::vector<std::byte> ones(std::min(part_bytes, bytes - at));
    std::vector<std::byte> others(ones.size());
    one.read(at, ones);
    other.read(at, others);
    if (ones != others) return false;
  }
  return true;
}

std::shared_ptr<Piece> piece_of_cell(const Declared& tensor, const Box& cell) {
  const TensorFacts& facts = tensor.claim.facts;
  std::shared_ptr<Piece> found;
  for (std::size_t i = 0; i < tensor.pieces.size(); ++i) {
    const Box& held = tensor.claim.regions[i].box;
    Box inside = cell;
    std::ranges::transform(cell.offset, held.offset, inside.offset.begin(), std::minus{});
    if (!fits(inside, held.shape)) continue;
    auto piece = region_of({facts.dtype, held.shape, tensor.pieces[i]}, held.shape, 0,
                           all_of(std::move(inside)));
    if (found &&
        !have_same_bytes(*found, *piece, volume(cell.shape) * element_bytes(facts.dtype))) {
      throw Error(
          ErrorKind::misuse,
          fmt::format("this rank has {} twice, with different bytes", region_text(all_of(cell))),
          {.tensor = facts.key.text()});
    }
    found = std::move(piece);
  }
  return found ? found : piece_of_gap();
}

void fit_to_cells(Declared& tensor, const TensorLayout& layout, int rank) {
  std::vector<Region> regions;
  std::vector<std::shared_ptr<Piece>> pieces;
  for (const TileId tile : layout.tiles_of(rank))
    pieces.push_back(piece_of_cell(tensor, boxes_of(regions.emplace_back(layout.region(tile)))[0]));
  tensor.claim.regions = std::move(regions);
  tensor.pieces = std::move(pieces);
}

}  // namespace

void make_rows_by_id(Declared& tensor) {
  Claim& claim = tensor.claim;
  Shape shape = claim.facts.shape;
  const auto row_bytes = claim.facts.row_bytes();
  std::vector<std::int64_t> ids;
  std::vector<std::int64_t> starts;
  for (const Region& region : claim.regions) {
    starts.push_back(std::ssize(ids) * row_bytes);
    const Range rows = whole_rows(shape, region).value();
    for (auto row = rows.begin; row < rows.end; ++row) ids.push_back(row);
  }
  starts.push_back(std::ssize(ids) * row_bytes);
  claim.own_rows = RowOrder::of(ids, {0, shape[0]});
  claim.ids_digest = claim.own_rows->digest();
  claim.facts.unwatched |= claim.facts.on_device;
  shape[0] = std::ssize(ids);
  claim.regions = std::vector{all_of(whole_box(shape))};
  tensor.pieces =
      std::vector{piece_in_order(joined_pieces(std::move(tensor.pieces), std::move(starts)),
                                 claim.own_rows, row_bytes, false)};
}

void fit_to_tiles(Comm& comm, std::vector<Declared>& tensors, std::span<TensorLayout> layouts) {
  const auto fits_already = [](const TensorLayout& layout) {
    return layout.kind == TensorLayout::Kind::as_claimed;
  };
  if (std::ranges::all_of(layouts, fits_already)) return;
  comm.run_phase("fit the placements", [&] {
    auto layout = layouts.begin();
    for (Declared& tensor : tensors) {
      while (layout->facts.key != tensor.claim.facts.key) ++layout;
      if (layout->kind == TensorLayout::Kind::cells) fit_to_cells(tensor, *layout, comm.rank());
      if (!layout->is_by_id() || layout->tiles_of(comm.rank()).empty()) continue;
      if (!tensor.claim.own_rows)
        at_site({.tensor = layout->facts.key.text()}, [&] { make_rows_by_id(tensor); });
      layout->own_rows = tensor.claim.own_rows;
    }
  });
}

}  // namespace shardkeep
