#include "engine/block_exchange.hpp"

#include <cstring>

#include "base/hash.hpp"
#include "device/piece.hpp"
#include "layout/strided.hpp"

namespace shardkeep {
namespace {

constexpr std::int64_t staging_blocks = 3;
/// Each block starts at a multiple of this in scratch, which suits every dtype.
constexpr std::int64_t block_alignment = 16;
/// For a sink that wants alignment, smaller blocks are copied, so that neighbours make one extent.
constexpr std::int64_t min_in_place_bytes = 256 << 10;
/// It keeps staging from lying just before memory from malloc within a page; see File::read.
constexpr std::int64_t gap = 128;

}  // namespace

BlockExchange::BlockExchange(Comm& comm, std::span<const TensorLayout> layouts,
                             const LocalTiles& tiles, Direction direction, std::int64_t block_bytes,
                             Scratch& scratch, FirstError& errors)
    : comm_(comm),
      layouts_(layouts),
      tiles_(tiles),
      saving_(direction == Direction::save),
      errors_(errors),
      round_bytes_(scratch.round_bytes(direction, block_bytes)) {
  // Padding that is not used is never touched.
  const auto round =
      round_up(round_bytes_, direct_alignment) + max_blocks_per_round * direct_alignment;
  const auto rounds = saving_ ? 2 * round : round;
  const auto staging = staging_blocks * block_bytes;
  const auto front = round_up(gap + 2 * staging + block_bytes, direct_alignment);
  const auto memory = scratch.memory_.get_unshared(front + rounds);
  lent_staging_ = memory.subspan(gap, staging);
  owned_staging_ = memory.subspan(gap + staging, staging);
  bounce_ = memory.subspan(gap + 2 * staging, block_bytes);
  round_memory_ = memory.subspan(front + (saving_ ? 0 : gap));
  last_round_memory_ = saving_ ? memory.last(round) : round_memory_;
  if (!saving_ && tiles.some_device() != nullptr) {
    const auto part_bytes = gap + round_bytes_ + max_blocks_per_round * block_alignment;
    writer_.emplace(*tiles.some_device(), round_up(part_bytes, direct_alignment));
  }
}

void BlockExchange::expect(std::span<const Round> rounds, const BlockSink& sink) {
  if (tiles_.some_device() == nullptr) return;
  std::vector<DeviceReader::Window> windows;
  for (const Round& round : rounds) {
    auto& window = windows.emplace_back();
    for (const auto& [tensor, tile, bytes] : ranges_taken(layouts_, round, comm_.rank())) {
      if (!sink.wants(tensor) || tiles_.address(tensor, tile, bytes.begin) != nullptr) continue;
      if (const DeviceArray* array = array_of(tiles_.piece(tensor, tile)))
        window.push_back({array, bytes});
    }
  }
  // A rank may lend more than it owns.
  reader_.emplace(std::move(windows), 2 * round_bytes_);
}

void BlockExchange::finish() {
  if (writer_) errors_.attempt([&] { writer_->finish(); });
}

BlockExchange::Blocks BlockExchange::blocks_of(const Round& round, const BlockSink* sink) {
  std::swap(round_memory_, last_round_memory_);
  // Blocks are read and checked in the memory from which a device takes them.
  if (writer_) errors_.attempt([&] { round_memory_ = writer_->next_part().subspan(gap); });
  const bool padded = sink != nullptr && sink->wants_padding();
  Blocks blocks;
  std::int64_t used = 0;
  const auto pad = [&](std::int64_t bytes) {
    if (padded) std::ranges::fill(round_memory_.subspan(used, bytes), std::byte{0});
    used += bytes;
  };
  for (const OwnedBlock& block : round.owned) {
    std::byte* place = !padded && block.local.size() == block.bytes.size()
                           ? tiles_.address(block.tensor, block.tile, block.local.begin)
                           : nullptr;
    std::int64_t padding = round_up(used, block_alignment) - used;
    if (const auto first = sink == nullptr ? std::nullopt : sink->alignment_of(block.tensor)) {
      const auto wanted = *first + block.bytes.begin;
      if ((reinterpret_cast<std::intptr_t>(place) - wanted) % direct_alignment != 0 ||
          block.bytes.size() < min_in_place_bytes) {
        place = nullptr;
      }
      padding = (wanted - used) & (direct_alignment - 1);
    }
    if (place == nullptr) {
      pad(padding);
      place = &round_memory_[used];
      used += block.bytes.size();
    }
    blocks.emplace_back(place, block.bytes.size());
  }
  pad(round_up(used, direct_alignment) - used);
  return blocks;
}

Checksums BlockExchange::gather(const Round& round, const Blocks& blocks, NonFiniteTensors* found) {
  if (reader_) errors_.attempt([&] { reader_->advance(); });
  std::vector<std::optional<std::uint64_t>> hashed(blocks.size());
  const auto hash = [&](std::size_t i, const std::byte* to_copy) {
    const int tensor = round.owned[i].tensor;
    hashed[i] = checksum_in_parts(std::ssize(blocks[i]), [&](auto at, auto bytes) {
      const auto part = blocks[i].subspan(at, bytes);
      if (to_copy != nullptr) std::memcpy(part.data(), to_copy + at, bytes);
      if (found == nullptr) return part;
      if (const NonFinite values = non_finite_in(layouts_[tensor].facts.dtype, part))
        (*found)[tensor] |= values;
      return part;
    });
  };
  move(round, blocks, [&](const Part& part) {
    const OwnedBlock& block = *part.block;
    const auto [tile, local] = part.fragment;
    if (block.by_id || local.size() < block.bytes.size()) return copy_here(part);
    const std::byte* live = tiles_.address(block.tensor, tile, local.begin);
    if (live == nullptr) copy_here(part);
    hash(&block - round.owned.data(), live == part.memory.data() ? nullptr : live);
  });
  Checksums checksums;
  for (std::size_t i = 0; i < blocks.size(); ++i) {
    if (!hashed[i]) hash(i, nullptr);
    checksums.push_back(hashed[i].value_or(0));
  }
  return checksums;
}

void BlockExchange::scatter(const Round& round, const Blocks& blocks) {
  move(round, blocks, [this](const Part& part) { copy_here(part); });
}

void BlockExchange::move(const Round& round, const Blocks& blocks,
                         const std::function<void(const Part&)>& move_here) {
  std::vector<Part> remote;
  std::vector<Part> here;
  ExchangeBuffer owned;
  owned.staging = owned_staging_;
  owned.copy = [&](std::size_t i, auto packed) { copy_block(remote[i], packed); };
  const auto route = [&](const Part& part, int peer) {
    if (peer == comm_.rank()) {
      here.push_back(part);
    } else {
      remote.push_back(part);
      owned.messages.push_back({peer, part.fragment.local.size(), place_in_block(part)});
    }
  };
  std::map<std::size_t, std::vector<bool>> filled;
  for (std::size_t i = 0; i < blocks.size(); ++i) {
    const OwnedBlock& block = round.owned[i];
    if (const auto& rows = block.by_id) {
      if (rows->has_gaps) std::ranges::fill(blocks[i], std::byte{0});
      auto* flags = rows->has_repeats ? &filled[i] : nullptr;
      for (const HeldRows& held : rows->holders)
        route({&block, blocks[i], {{}, held.local}, &held, flags}, held.rank);
      continue;
    }
    const TensorLayout& layout = layouts_[block.tensor];
    for (const Fragment& fragment : fragments_of(layout, block.bytes)) {
      const Part part{&block, blocks[i], fragment};
      const Tiling& tiling = layout.tilings[fragment.tile.tiling];
      if (saving_) {
        route(part, block.supplier >= 0
                        ? block.supplier
                        : supplier_of(layout, fragment.tile, comm_.rank(), block.turn));
        continue;
      }
      for (int turn = 0; turn < tiling.holders.size(); ++turn) {
        route(part, tiling.holder(fragment.tile.index, turn));
      }
    }
  }

  const ExchangeBuffer lent = lent_buffer(round);
  const auto copy_all_here = [&] {
    for (const Part& part : here) move_here(part);
  };
  if (saving_) {
    exchange(comm_, lent, owned, copy_all_here);
  } else {
    exchange(comm_, owned, lent, copy_all_here);
  }
}

ExchangeBuffer BlockExchange::lent_buffer(const Round& round) {
  ExchangeBuffer buffer;
  buffer.staging = lent_staging_;
  buffer.copy = [this, &round](std::size_t i, auto bytes) {
    const LentBytes& lent = round.lent[i];
    copy_tile(lent.tensor, lent.tile, lent.local, bytes);
  };
  for (const LentBytes& lent : round.lent) {
    buffer.messages.push_back(
        {lent.owner, lent.local.size(), tiles_.address(lent.tensor, lent.tile, lent.local.begin)});
  }
  return buffer;
}

void BlockExchange::copy_tile(int tensor, TileId tile, Range local, std::span<std::byte> bytes) {
  errors_.attempt(
      [&] {
        Piece& piece = tiles_.piece(tensor, tile);
        const DeviceRange on_device{array_of(piece), local};
        if (saving_) {
          if (!reader_ || !reader_->read(on_device, bytes)) piece.read(local.begin, bytes);
        } else if (writer_ && on_device.array != nullptr) {
          writer_->write(bytes, on_device);
        } else {
          piece.write(local.begin, bytes);
        }
      },
      [&] { return ErrorSite{.tensor = layouts_[tensor].facts.key.text()}; });
  comm_.timeout().note_progress();
}

void BlockExchange::copy_block(const Part& part, std::span<std::byte> packed) const {
  const TensorLayout& layout = layouts_[part.block->tensor];
  if (part.by_id != nullptr) {
    if (!saving_) return take_rows(layout, *part.by_id, part.memory, packed);
    return errors_.attempt([&] { put_rows(layout, *part.by_id, packed, part.memory, part.filled); },
                           [&] { return ErrorSite{.tensor = layout.facts.key.text()}; });
  }
  const Region region = layout.region(part.fragment.tile);
  const auto size = element_bytes(layout.facts.dtype);
  const auto skip = region.elements.begin * size;
  Strided(layout.facts.shape, region.box, size)
      .for_each_run({skip + part.fragment.local.begin, skip + part.fragment.local.end},
                    [&](auto place, auto done, auto bytes) {
                      std::byte* in_block = &part.memory[place - part.block->bytes.begin];
                      std::byte* in_tile = &packed[done];
                      copy_run(saving_ ? in_block : in_tile, saving_ ? in_tile : in_block, bytes);
                    });
}

void BlockExchange::copy_here(const Part& part) {
  const int tensor = part.block->tensor;
  const auto [tile, local] = part.fragment;
  const auto size = static_cast<std::size_t>(local.size());
  if (std::byte* live = tiles_.address(tensor, tile, local.begin)) {
    if (live != part.memory.data()) copy_block(part, {live, size});
  } else if (std::byte* place = place_in_block(part)) {
    copy_tile(tensor, tile, local, {place, size});
  } else if (saving_) {
    copy_tile(tensor, tile, local, bounce_.first(size));
    copy_block(part, bounce_.first(size));
  } else {
    copy_block(part, bounce_.first(size));
    copy_tile(tensor, tile, local, bounce_.first(size));
  }
}

std::byte* BlockExchange::place_in_block(const Part& part) const {
  if (part.by_id != nullptr) return nullptr;
  const Range local = part.fragment.local;
  if (local.size() == part.block->bytes.size()) return part.memory.data();
  const TensorLayout& layout = layouts_[part.block->tensor];
  const auto size = element_bytes(layout.facts.dtype);
  Region region = layout.region(part.fragment.tile);
  region.elements = {region.elements.begin + local.begin / size,
                     region.elements.begin + local.end / size};
  const Range global = bounds(layout.facts.shape, region).times(size);
  if (global.size() != local.size()) return nullptr;
  return &part.memory[global.begin - part.block->bytes.begin];
}

}  // namespace shardkeep
