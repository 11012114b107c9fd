// Where tensors lie in their files. It follows from their sizes, so all ranks know it as they plan.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "layout/tensor_layout.hpp"

namespace shardkeep {

/// No tensor starts before this, which leaves HDF5 the start of the file.
inline constexpr std::int64_t file_header_bytes = 2048;

/// What storage asks of a file's layout.
struct Grain {
  std::int64_t page_bytes = 0;          ///< No two ranks may write into one; 0 if they may.
  std::int64_t unit_bytes = 0;          ///< No two ranks should write into one; 0 if there is none.
  std::int64_t alignment_bytes = 4096;  ///< Of each tensor that has at least this, and a block.
};

struct BlockId {
  int tensor = 0;
  std::int64_t block = 0;

  auto operator<=>(const BlockId&) const = default;
};

/// Blocks that follow each other in a file, and share pages or a unit. One rank writes them all.
struct BlockRun {
  BlockId first;
  BlockId last;
};

/// Each component has one file, with its tensors in order. A page has bytes of at most one run, or
/// of one block that is in no run.
class FileMap {
 public:
  FileMap() = default;
  /// A tensor with a twin, which is not -1, takes no room.
  FileMap(std::span<const TensorLayout> layouts, std::span<const int> twins,
          std::int64_t block_bytes, int ranks, Grain grain);

  [[nodiscard]] const Grain& grain() const { return grain_; }
  [[nodiscard]] int file_of(int tensor) const { return places_[tensor].file; }
  /// Where each tensor starts if only those that are `written` take room; 0 for one that takes
  /// none. With some left out, runs still have pages of their own, but no longer whole units.
  [[nodiscard]] std::vector<std::int64_t> offsets(const std::function<bool(int)>& written) const;

  /// In rising order.
  [[nodiscard]] const std::vector<BlockRun>& runs() const { return runs_; }
  /// The rank that writes each run: one that has most of it, or else the least busy. `holder_of`
  /// gives a rank that has most of a block, or -1. Its `turn` chooses among several.
  [[nodiscard]] std::vector<int> owners_of_runs(
      int ranks, const std::function<int(BlockId block, std::int64_t turn)>& holder_of) const;

 private:
  struct Place {
    int file = 0;
    Range bytes;                 // In the file.
    std::int64_t alignment = 1;  // What it needs wherever the runs end.
    /// Numbers for the runs, or single blocks, in which it starts and ends.
    std::int64_t first_part = 0;
    std::int64_t last_part = 0;
  };
  class Builder;

  [[nodiscard]] Range bytes_of(const BlockRun& run) const;
  /// The first block of the run that ends after this offset.
  [[nodiscard]] BlockId block_at(const BlockRun& run, std::int64_t offset) const;

  std::int64_t block_bytes_ = 0;
  Grain grain_;
  std::vector<Place> places_;
  std::vector<BlockRun> runs_;
};

}  // namespace shardkeep
