// The one data path: between the ranks' tiles and the blocks that each rank owns.
#pragma once

#include <span>
#include <vector>

#include <shardkeep/options.hpp>

#include "base/buffer.hpp"
#include "comm/messages.hpp"
#include "layout/plan.hpp"
#include "state/local_tiles.hpp"

namespace shardkeep {

/// Options that are out of range are `misuse`.
void check_transfer(const Transfer& transfer);
/// For `Comm::agree`.
[[nodiscard]] std::string transfer_fingerprint(const Transfer& transfer);

/// Shares the memory budget out, and keeps that memory from one operation to the next.
class Scratch {
 public:
  explicit Scratch(std::int64_t budget_bytes) : budget_bytes_(budget_bytes) {}

  [[nodiscard]] std::int64_t round_bytes(std::int64_t block_bytes) const;

 private:
  friend class BlockExchange;

  std::int64_t budget_bytes_;
  Buffer memory_;
};

/// A rank that fails goes on exchanging, so that no other waits for it, and `errors` has the cause.
class BlockExchange {
 public:
  using Blocks = std::vector<std::span<std::byte>>;

  /// Local. It takes the scratch memory, which may fail.
  BlockExchange(Comm& comm, std::span<const TensorLayout> layouts, const LocalTiles& tiles,
                std::int64_t block_bytes, Scratch& scratch, FirstError& errors);

  /// Where the round's owned blocks are or go: in place if they are whole here, else in scratch.
  [[nodiscard]] Blocks blocks_of(const Round& round) const;
  /// Room for one block, which is free between rounds.
  [[nodiscard]] std::span<std::byte> spare_block() const { return bounce_; }
  /// Collective. Fills the blocks from the ranks that hold their fragments.
  void collect(const Round& round, const Blocks& blocks) { move(round, blocks, Direction::save); }
  /// Collective. Gives the blocks' fragments to every rank that holds them.
  void distribute(const Round& round, const Blocks& blocks) {
    move(round, blocks, Direction::restore);
  }

 private:
  struct Part {
    const OwnedBlock* block;
    std::span<std::byte> memory;
    Fragment fragment;
  };

  void move(const Round& round, const Blocks& blocks, Direction direction);
  [[nodiscard]] ExchangeBuffer lent_buffer(const Round& round, Direction direction);
  void copy_tile(int tensor, TileId tile, Range local, std::span<std::byte> bytes,
                 Direction direction);
  void copy_block(const Part& part, std::span<std::byte> packed, Direction direction) const;
  void copy_here(const Part& part, Direction direction);
  /// Where a fragment lies in its block, if it is contiguous there; otherwise null.
  [[nodiscard]] std::byte* place_in_block(const Part& part) const;

  Comm& comm_;
  std::span<const TensorLayout> layouts_;
  const LocalTiles& tiles_;
  FirstError& errors_;
  std::span<std::byte> round_memory_;
  std::span<std::byte> lent_staging_;
  std::span<std::byte> owned_staging_;
  std::span<std::byte> bounce_;
};

}  // namespace shardkeep
