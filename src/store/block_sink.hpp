#pragma once

#include <map>
#include <optional>
#include <vector>

#include "layout/non_finite.hpp"
#include "store/block_source.hpp"

namespace shardkeep {

/// By the tensors' positions among the layouts. Finite tensors are left out.
using NonFiniteTensors = std::map<int, NonFinite>;

/// Takes a version's blocks in rounds, and makes them durable. Tensors are named by their position
/// among the layouts that it was made for. Each block comes once, from any one rank that the
/// plan allows.
class BlockSink {
 public:
  struct Block {
    int tensor = 0;
    std::int64_t offset_bytes = 0;
    std::span<const std::byte> bytes;
    std::uint64_t checksum = 0;
  };

  BlockSink() = default;
  BlockSink(const BlockSink&) = delete;
  BlockSink& operator=(const BlockSink&) = delete;
  virtual ~BlockSink() = default;

  /// Local, and the same on all ranks. False for a tensor whose bytes are stored already.
  [[nodiscard]] virtual bool wants(int tensor) const = 0;
  /// Local. If it is faster so, the remainder that the address of a tensor's first byte should have
  /// when divided by `direct_alignment`. It suits the tensor's dtype.
  [[nodiscard]] virtual std::optional<std::int64_t> alignment_of(int /*tensor*/) const {
    return {};
  }
  /// Local. If so, all blocks must come so aligned, and with zeros behind each in memory: up to the
  /// next block of the round, or to the next multiple of `direct_alignment`.
  [[nodiscard]] virtual bool wants_padding() const { return false; }
  /// Local. If all ranks give a place, rank 0's gets what the blocks hold that is not finite.
  [[nodiscard]] virtual NonFiniteTensors* non_finite() { return nullptr; }

  /// Collective. Starts to write a round, whose blocks follow those before and may be none. The
  /// bytes are in use until the next call returns. A failure comes out of a later call, on all
  /// ranks.
  virtual void write(const std::vector<Block>& blocks) = 0;
  /// Collective. Ends the rounds.
  virtual void flush() {}
  /// Collective. Returns once all is durable. Rank 0 gives each tensor's checksums.
  virtual void finish(const std::vector<Checksums>& checksums) = 0;
};

}  // namespace shardkeep
