// From the options of a transfer to its rounds.
#pragma once

#include <span>

#include <shardkeep/options.hpp>

#include "base/buffer.hpp"
#include "base/file_system.hpp"
#include "comm/comm.hpp"
#include "layout/plan.hpp"

namespace shardkeep {

/// Options that are out of range are `misuse`.
void check_transfer(const Transfer& transfer);
/// For `Comm::agree`.
[[nodiscard]] std::string transfer_fingerprint(const Transfer& transfer);

/// How to lay files out on such a file system.
[[nodiscard]] Grain grain_of(const FileSystemProfile& profile, const Transfer& transfer);

/// Shares the memory budget out, and keeps that memory from one operation to the next.
class Scratch {
 public:
  explicit Scratch(std::int64_t budget_bytes) : budget_bytes_(budget_bytes) {}

  [[nodiscard]] std::int64_t budget_bytes() const { return budget_bytes_; }
  /// What one rank may own in a round.
  [[nodiscard]] std::int64_t round_bytes(Direction direction, std::int64_t block_bytes) const;
  void release() { memory_ = {}; }

 private:
  friend class BlockExchange;

  std::int64_t budget_bytes_;
  Buffer memory_;
};

/// Collective. This rank's rounds. The last two are as in a `PlanRequest`.
[[nodiscard]] std::vector<Round> plan_rounds(Comm& comm, std::span<const TensorLayout> layouts,
                                             Direction direction, std::int64_t block_bytes,
                                             const Scratch& scratch, const FileMap* files = nullptr,
                                             const WholeBlocks* whole = nullptr);

}  // namespace shardkeep
