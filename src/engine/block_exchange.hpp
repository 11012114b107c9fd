// The one data path: between the ranks' tiles and the blocks that each rank owns.
#pragma once

#include <span>
#include <vector>

#include "comm/messages.hpp"
#include "device/ring.hpp"
#include "engine/transfer.hpp"
#include "state/local_tiles.hpp"
#include "store/block_sink.hpp"

namespace shardkeep {

/// A rank that fails goes on exchanging, so that no other waits for it, and `errors` has the cause.
class BlockExchange {
 public:
  using Blocks = std::vector<std::span<std::byte>>;

  /// Local. It takes the scratch memory, which may fail.
  BlockExchange(Comm& comm, std::span<const TensorLayout> layouts, const LocalTiles& tiles,
                Direction direction, std::int64_t block_bytes, Scratch& scratch,
                FirstError& errors);

  /// Local. The rounds that `gather` will be given, whose bytes on devices are so read ahead.
  void expect(std::span<const Round> rounds, const BlockSink& sink);
  /// Where the round's owned blocks are or go: in place if they are whole here and lie as the
  /// `sink` wants, else in scratch. A save's scratch is used again by the call after the next.
  [[nodiscard]] Blocks blocks_of(const Round& round, const BlockSink* sink = nullptr);
  /// Room for one block, which is free between rounds.
  [[nodiscard]] std::span<std::byte> spare_block() const { return bounce_; }
  /// Collective. Fills the blocks from the ranks that hold their fragments, and hashes them. Values
  /// that are not finite are added to `found`, if there is one, while they are in the cache.
  [[nodiscard]] Checksums gather(const Round& round, const Blocks& blocks, NonFiniteTensors* found);
  /// Collective. Gives the blocks' fragments to every rank that holds them.
  void scatter(const Round& round, const Blocks& blocks);
  /// Local. Waits until the devices have all that was scattered.
  void finish();

 private:
  struct Part {
    const OwnedBlock* block;
    std::span<std::byte> memory;
    Fragment fragment;
    const HeldRows* by_id = nullptr;
    std::vector<bool>* filled = nullptr;  ///< As for `put_rows`.
  };

  /// `move_here` is for the fragments that stay on this rank.
  void move(const Round& round, const Blocks& blocks,
            const std::function<void(const Part&)>& move_here);
  [[nodiscard]] ExchangeBuffer lent_buffer(const Round& round);
  void copy_tile(int tensor, TileId tile, Range local, std::span<std::byte> bytes);
  void copy_block(const Part& part, std::span<std::byte> packed) const;
  void copy_here(const Part& part);
  /// Where a fragment lies in its block, if it is contiguous there; otherwise null.
  [[nodiscard]] std::byte* place_in_block(const Part& part) const;

  Comm& comm_;
  std::span<const TensorLayout> layouts_;
  const LocalTiles& tiles_;
  bool saving_;
  FirstError& errors_;
  std::span<std::byte> round_memory_;
  std::span<std::byte> last_round_memory_;
  std::span<std::byte> lent_staging_;
  std::span<std::byte> owned_staging_;
  std::span<std::byte> bounce_;
  std::int64_t round_bytes_;
  std::optional<DeviceReader> reader_;
  std::optional<DeviceWriter> writer_;
};

}  // namespace shardkeep
