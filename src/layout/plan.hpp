// Which rank handles which block, and when. A pure function of the layouts.
#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <span>
#include <vector>

#include "layout/block_holders.hpp"
#include "layout/block_rows.hpp"

namespace shardkeep {

/// A round has at most this many blocks of one rank, which bounds the extents of one write.
inline constexpr std::int64_t max_blocks_per_round = 1024;

[[nodiscard]] constexpr std::int64_t block_count(std::int64_t bytes, std::int64_t block_bytes) {
  return (bytes + block_bytes - 1) / block_bytes;
}

/// A block that this rank owns: it hashes the block, and writes or reads it.
struct OwnedBlock {
  int tensor = 0;
  Range bytes;            ///< In the tensor.
  std::int64_t turn = 0;  ///< Chooses among the holders of a tile.
  /// A tile of this rank that has the bytes `local` of the block, which may be all of it, or none.
  TileId tile;
  Range local;
  int supplier = -1;  ///< With `WholeBlocks`, the other rank that has it, if this one does not.
  std::shared_ptr<const BlockRows> by_id{};  ///< With this, `local` is empty.
};

/// Bytes of a local tile that belong to a block which `owner` owns.
struct LentBytes {
  int tensor = 0;
  TileId tile;
  Range local;
  int owner = 0;
};

/// Each list is in the order of tensor, block and tile, so both ends of a message agree on it.
struct Round {
  std::vector<OwnedBlock> owned;
  std::vector<LentBytes> lent;
};

/// For a save from blocks that are whole already, each on one rank.
struct WholeBlocks {
  std::vector<BlockId> mine;  ///< In rising order.
  std::function<int(BlockId)> holder_of;
};

struct PlanRequest {
  Direction direction = Direction::save;
  int rank = 0;
  int ranks = 1;
  std::int64_t block_bytes = 0;
  std::int64_t round_bytes = 0;        ///< What one rank may own in a round; at least a block.
  const FileMap* files = nullptr;      ///< If so, each of its runs gets one owner.
  const WholeBlocks* whole = nullptr;  ///< If so, a tensor is one tile, of which these are held.
};

/// Plans one rank's part. It looks only at the blocks of which that rank holds something,
/// and at a few of each run. Of rows by id it may hold something of any block.
class Planner {
 public:
  /// The number of the first block in each round of a rank, counted through all tensors.
  using Starts = std::vector<std::int64_t>;

  /// Finds the owners of those blocks, and cuts this rank's own into rounds.
  Planner(std::span<const TensorLayout> layouts, const PlanRequest& request);

  [[nodiscard]] const Starts& starts() const { return starts_; }
  /// What this rank has of the blocks of rows by id, without their `rows`, each with its owner.
  [[nodiscard]] const auto& held_rows() const { return held_rows_; }
  /// Takes the starts of every rank. All ranks get the same number of rounds.
  [[nodiscard]] std::vector<Round> rounds(const std::vector<Starts>& starts) &&;

 private:
  using Fragments = std::vector<std::pair<std::int64_t, Fragment>>;

  void add(int tensor, const TensorLayout& layout);
  void add_by_id(int tensor, const TensorLayout& layout);
  [[nodiscard]] int owner_of(BlockId block);
  /// What this rank holds of each block, and then an empty fragment if the block is in its runs.
  [[nodiscard]] Fragments fragments_to_plan(int tensor, const TensorLayout& layout) const;
  /// The first run that does not end before a block.
  [[nodiscard]] std::size_t first_run_from(BlockId block) const;
  void own(const OwnedBlock& block, BlockId id);

  PlanRequest request_;
  BlockHolders holders_;
  std::span<const BlockRun> runs_;
  std::vector<int> run_owners_;
  std::int64_t blocks_before_ = 0;  // Of the tensors that have been added.
  Starts starts_;
  std::vector<std::vector<OwnedBlock>> owned_;           // For each start.
  std::int64_t room_bytes_ = 0;                          // In the last of those.
  std::deque<std::pair<std::int64_t, LentBytes>> lent_;  // With the block's number.
  std::vector<std::pair<HeldRows, int>> held_rows_;
};

/// The holder that gives a tile's fragment to the block's owner in a save.
[[nodiscard]] int supplier_of(const TensorLayout& layout, TileId tile, int owner,
                              std::int64_t turn);

/// Some bytes of a tile that this rank holds.
struct TileRange {
  int tensor = 0;
  TileId tile;
  Range bytes;

  auto operator<=>(const TileRange&) const = default;
};

/// The bytes of this rank's tiles that a round of a save takes.
[[nodiscard]] std::vector<TileRange> ranges_taken(std::span<const TensorLayout> layouts,
                                                  const Round& round, int rank);

}  // namespace shardkeep
