#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <shardkeep/error.hpp>
#include <shardkeep/version.hpp>

#include "layout/plan.hpp"
#include "store/read_ahead.hpp"

namespace shardkeep {

class Comm;

/// The checksums of one tensor's blocks.
using Checksums = std::vector<std::uint64_t>;

/// Gives the blocks of a version, and their checksums. Tensors are named by their position in
/// `info().tensors`. Each rank has its own, and a call is local unless it says otherwise. Any
/// thread may read a tensor that has been opened.
class BlockSource {
 public:
  BlockSource() = default;
  BlockSource(const BlockSource&) = delete;
  BlockSource& operator=(const BlockSource&) = delete;
  virtual ~BlockSource() = default;

  /// Says which tensors it has.
  [[nodiscard]] virtual const VersionInfo& info() const = 0;
  /// What has a tensor's bytes, from its `offset_bytes` on. It fails if they cannot be read.
  virtual Blob& open(int tensor) = 0;
  /// For each of the tensors its checksums, themselves checked; none if the source has none, or for
  /// the tensor -1.
  [[nodiscard]] virtual std::vector<Checksums> checksums(std::span<const int> tensors) = 0;
  /// What to name in a message about a tensor.
  [[nodiscard]] virtual ErrorSite site_of(int tensor) const = 0;
  /// Whether every byte that is read costs a transfer.
  [[nodiscard]] virtual bool is_remote() const { return false; }

  /// Both are collective, and are for a source that no one rank can read whole. A restore says
  /// which blocks this rank owns, and then starts each round before it reads those. `tensors` gives
  /// the position here of each tensor of the rounds.
  virtual void expect(Comm& /*comm*/, const std::vector<Round>& /*rounds*/,
                      std::span<const int> /*tensors*/) {}
  virtual void start_round(Comm& /*comm*/, int /*round*/) {}

  /// Blocks that are damaged here come from `copy`, which is the same version in another place.
  void stack_on(std::shared_ptr<BlockSource> copy) { below_ = std::move(copy); }
  /// The first damage that the copy has made up for.
  [[nodiscard]] std::optional<Error> bridged_damage();

 private:
  friend class BlockReader;

  std::shared_ptr<BlockSource> below_;
  std::mutex mutex_;  // Guards `bridged_`, and the use of `below_`.
  std::optional<Error> bridged_;
};

/// Reads blocks of a source in a given order, and checks them. One thread uses it.
class BlockReader {
 public:
  struct Block {
    int tensor = 0;
    Range bytes;  ///< In the tensor.
    /// All of the tensor's, which must outlive the reader.
    std::span<const std::uint64_t> checksums;
  };

  /// The blocks that have some of the bytes `range` of a tensor.
  [[nodiscard]] static std::vector<Block> blocks_in(const BlockSource& source, int tensor,
                                                    Range range, const Checksums& checksums);

  BlockReader(BlockSource& source, std::vector<Block> blocks, std::int64_t budget_bytes = 64 << 20);

  [[nodiscard]] bool done() const { return next_ == blocks_.size(); }
  [[nodiscard]] Range next_bytes() const { return blocks_[next_].bytes; }
  /// Fills `out`, which has the size of the next block.
  void read_next(std::span<std::byte> out);

 private:
  BlockSource& source_;
  std::vector<Block> blocks_;
  ReadAhead ahead_;
  std::size_t next_ = 0;
};

/// Calls `read(attempt)`, from 0 on. Damage counts only once the blob's attempts are used up.
template <class Read>
void retry_damaged(Blob& blob, Read read) {
  for (int attempt = 0;; ++attempt) {
    try {
      return read(attempt);
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::damaged || attempt + 1 == blob.traits().attempts) throw;
    }
    blob.distrust_cached();
  }
}

}  // namespace shardkeep
