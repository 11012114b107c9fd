#include "layout/block_rows.hpp"

#include <cstring>

#include "base/error.hpp"
#include "layout/strided.hpp"

namespace shardkeep {
namespace {

/// The rows of which a block has a part.
Range rows_in(Range block, std::int64_t row_bytes) {
  return {block.begin / row_bytes, (block.end - 1) / row_bytes + 1};
}

/// Calls `visit(row, place in the block, place among the packed, bytes)`.
void for_each_row(const TensorLayout& layout, const HeldRows& held, auto visit) {
  const auto row_bytes = layout.facts.row_bytes();
  const auto skip = held.block.begin % row_bytes;
  const Range all{0, held.block.size()};
  for (std::int64_t done = 0; const std::int64_t row : held.rows) {
    const Range part = common_part({row * row_bytes - skip, (row + 1) * row_bytes - skip}, all);
    visit(row, part.begin, done, part.size());
    done += part.size();
  }
}

}  // namespace

void list_rows(const TensorLayout& layout, HeldRows& held) {
  const auto row_bytes = layout.facts.row_bytes();
  const auto first = held.block.begin / row_bytes;
  const Range places = rows_in(held.local, row_bytes);
  held.rows.reserve(places.size());
  for (auto place = places.begin; place < places.end; ++place)
    held.rows.push_back(static_cast<std::uint32_t>(layout.own_rows->global_row(place) - first));
}

BlockRows join_rows(const TensorLayout& layout, Range block, std::vector<HeldRows> holders,
                    Direction direction) {
  BlockRows joined{std::move(holders)};
  if (direction == Direction::restore) return joined;
  const Range rows = rows_in(block, layout.facts.row_bytes());
  std::vector<char> is_held(rows.size());
  for (const HeldRows& held : joined.holders) {
    for (const auto row : held.rows) joined.has_repeats |= std::exchange(is_held[row], 1) != 0;
  }
  const auto gap = std::ranges::find(is_held, 0);
  joined.has_gaps = gap != is_held.end();
  if (joined.has_gaps && !layout.facts.has_gaps) {
    throw Error(ErrorKind::misuse,
                fmt::format("there is a gap: no rank has row {}, counted from 0, of {}; if that is "
                            "meant, say that it has gaps",
                            rows.begin + (gap - is_held.begin()), shape_text(layout.facts.shape)),
                {.tensor = layout.facts.key.text()});
  }
  return joined;
}

void put_rows(const TensorLayout& layout, const HeldRows& held, std::span<const std::byte> packed,
              std::span<std::byte> block, std::vector<bool>* filled) {
  const Range rows = rows_in(held.block, layout.facts.row_bytes());
  if (filled != nullptr) filled->resize(rows.size());
  for_each_row(layout, held, [&](auto row, auto place, auto done, auto bytes) {
    if (filled == nullptr || !(*filled)[row]) {
      copy_run(&block[place], &packed[done], bytes);
      if (filled != nullptr) (*filled)[row] = true;
    } else if (std::memcmp(&block[place], &packed[done], bytes) != 0) {
      fail(ErrorKind::misuse,
           "rank {} and another have different bytes in row {}, counted from 0; keep shared rows "
           "equal, or save each from one rank",
           held.rank, rows.begin + row);
    }
  });
}

void take_rows(const TensorLayout& layout, const HeldRows& held, std::span<const std::byte> block,
               std::span<std::byte> packed) {
  for_each_row(layout, held, [&](auto, auto place, auto done, auto bytes) {
    copy_run(&packed[done], &block[place], bytes);
  });
}

}  // namespace shardkeep
