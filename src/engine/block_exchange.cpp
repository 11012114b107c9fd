#include "engine/block_exchange.hpp"

#include <fmt/ranges.h>

#include <bit>
#include <cstring>

#include "catalog/manifest.hpp"
#include "layout/strided.hpp"

namespace shardkeep {
namespace {

constexpr std::int64_t min_budget_blocks = 16;
constexpr std::int64_t max_round_bytes = std::int64_t{32} << 20;
constexpr std::int64_t staging_blocks = 3;
/// Each block starts at a multiple of this in scratch, which suits every dtype.
constexpr std::int64_t block_alignment = 16;

}  // namespace

void check_transfer(const Transfer& transfer) {
  const auto block = transfer.block_bytes;
  if (block < min_block_bytes || block > max_block_bytes ||
      !std::has_single_bit(static_cast<std::uint64_t>(block))) {
    fail(ErrorKind::misuse, "block_bytes must be a power of two from {} to {}, and is {}",
         min_block_bytes, max_block_bytes, block);
  }
  if (transfer.budget_bytes < min_budget_blocks * block) {
    fail(ErrorKind::misuse, "budget_bytes must be at least {} blocks, which is {}, and is {}",
         min_budget_blocks, min_budget_blocks * block, transfer.budget_bytes);
  }
  if (!(transfer.timeout_seconds > 0)) fail(ErrorKind::misuse, "timeout_seconds must be positive");
  for (const auto& [key, value] : transfer.hints) {
    if (key.empty() || value.empty() || key.size() >= MPI_MAX_INFO_KEY ||
        value.size() >= MPI_MAX_INFO_VAL) {
      fail(ErrorKind::misuse, "the hint {:?}={:?} is empty or too long for MPI", key, value);
    }
  }
}

std::string transfer_fingerprint(const Transfer& transfer) {
  return fmt::format("budget {}, block {}, hints {}, timeout {}", transfer.budget_bytes,
                     transfer.block_bytes, transfer.hints, transfer.timeout_seconds);
}

std::int64_t Scratch::round_bytes(std::int64_t block_bytes) const {
  // The rest of the budget is for staging, the plan, and MPI-IO's own buffers.
  return std::max(block_bytes, std::min(budget_bytes_ / 4, max_round_bytes));
}

BlockExchange::BlockExchange(Comm& comm, std::span<const TensorLayout> layouts,
                             const LocalTiles& tiles, std::int64_t block_bytes, Scratch& scratch,
                             FirstError& errors)
    : comm_(comm), layouts_(layouts), tiles_(tiles), errors_(errors) {
  const auto round = scratch.round_bytes(block_bytes) + max_blocks_per_round * block_alignment;
  const auto staging = staging_blocks * block_bytes;
  // The gap keeps staging from lying just before memory from malloc within a page; see File::read.
  constexpr std::int64_t gap = 128;
  const auto memory = scratch.memory_.get(gap + 2 * staging + block_bytes + round).subspan(gap);
  lent_staging_ = memory.first(staging);
  owned_staging_ = memory.subspan(staging, staging);
  bounce_ = memory.subspan(2 * staging, block_bytes);
  round_memory_ = memory.last(round);
}

BlockExchange::Blocks BlockExchange::blocks_of(const Round& round) const {
  Blocks blocks;
  std::int64_t used = 0;
  for (const OwnedBlock& block : round.owned) {
    std::byte* place =
        block.lane == 0 ? nullptr : tiles_.address(block.tensor, block.tile, block.local.begin);
    if (place == nullptr) {
      place = &round_memory_[used];
      used += round_up(block.bytes.size(), block_alignment);
    }
    blocks.emplace_back(place, block.bytes.size());
  }
  return blocks;
}

void BlockExchange::move(const Round& round, const Blocks& blocks, Direction direction) {
  std::vector<Part> remote;
  std::vector<Part> here;
  ExchangeBuffer owned;
  owned.staging = owned_staging_;
  owned.copy = [&](std::size_t i, auto packed) { copy_block(remote[i], packed, direction); };
  const auto route = [&](const Part& part, int peer) {
    if (peer == comm_.rank()) {
      here.push_back(part);
    } else {
      remote.push_back(part);
      owned.messages.push_back({peer, part.fragment.local.size(), place_in_block(part)});
    }
  };
  for (std::size_t i = 0; i < blocks.size(); ++i) {
    const OwnedBlock& block = round.owned[i];
    const TensorLayout& layout = layouts_[block.tensor];
    for (const Fragment& fragment : fragments_of(layout, block.bytes)) {
      const Part part{&block, blocks[i], fragment};
      const Tiling& tiling = layout.tilings[fragment.tile.tiling];
      if (direction == Direction::save) {
        route(part, supplier_of(layout, fragment.tile, comm_.rank(), block.turn));
        continue;
      }
      for (int turn = 0; turn < tiling.holders.size(); ++turn) {
        route(part, tiling.holder(fragment.tile.index, turn));
      }
    }
  }

  const ExchangeBuffer lent = lent_buffer(round, direction);
  const auto copy_all_here = [&] {
    for (const Part& part : here) copy_here(part, direction);
  };
  if (direction == Direction::save) {
    exchange(comm_, lent, owned, copy_all_here);
  } else {
    exchange(comm_, owned, lent, copy_all_here);
  }
}

ExchangeBuffer BlockExchange::lent_buffer(const Round& round, Direction direction) {
  ExchangeBuffer buffer;
  buffer.staging = lent_staging_;
  buffer.copy = [this, &round, direction](std::size_t i, auto bytes) {
    const LentBytes& lent = round.lent[i];
    copy_tile(lent.tensor, lent.tile, lent.local, bytes, direction);
  };
  for (const LentBytes& lent : round.lent) {
    buffer.messages.push_back(
        {lent.owner, lent.local.size(), tiles_.address(lent.tensor, lent.tile, lent.local.begin)});
  }
  return buffer;
}

void BlockExchange::copy_tile(int tensor, TileId tile, Range local, std::span<std::byte> bytes,
                              Direction direction) {
  errors_.attempt(
      [&] {
        Piece& piece = tiles_.piece(tensor, tile);
        direction == Direction::save ? piece.read(local.begin, bytes)
                                     : piece.write(local.begin, bytes);
      },
      [&] { return ErrorSite{.tensor = layouts_[tensor].facts.key.text()}; });
  comm_.timeout().note_progress();
}

void BlockExchange::copy_block(const Part& part, std::span<std::byte> packed,
                               Direction direction) const {
  const TensorLayout& layout = layouts_[part.block->tensor];
  const Region region = layout.region(part.fragment.tile);
  const auto size = element_bytes(layout.facts.dtype);
  const auto skip = region.elements.begin * size;
  Strided(layout.facts.shape, region.box, size)
      .for_each_run({skip + part.fragment.local.begin, skip + part.fragment.local.end},
                    [&](auto place, auto done, auto bytes) {
                      std::byte* in_block = &part.memory[place - part.block->bytes.begin];
                      direction == Direction::save ? std::memcpy(in_block, &packed[done], bytes)
                                                   : std::memcpy(&packed[done], in_block, bytes);
                    });
}

void BlockExchange::copy_here(const Part& part, Direction direction) {
  const int tensor = part.block->tensor;
  const auto [tile, local] = part.fragment;
  const auto size = static_cast<std::size_t>(local.size());
  if (std::byte* live = tiles_.address(tensor, tile, local.begin)) {
    if (live != part.memory.data()) copy_block(part, {live, size}, direction);
  } else if (std::byte* place = place_in_block(part)) {
    copy_tile(tensor, tile, local, {place, size}, direction);
  } else if (direction == Direction::save) {
    copy_tile(tensor, tile, local, bounce_.first(size), direction);
    copy_block(part, bounce_.first(size), direction);
  } else {
    copy_block(part, bounce_.first(size), direction);
    copy_tile(tensor, tile, local, bounce_.first(size), direction);
  }
}

std::byte* BlockExchange::place_in_block(const Part& part) const {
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
