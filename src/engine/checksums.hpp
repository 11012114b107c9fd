#pragma once

#include <span>
#include <string>
#include <vector>

#include "engine/save_plan.hpp"

namespace shardkeep {

/// The checksums of a save's blocks, which their owners compute and rank 0 collects.
class BlockChecksums {
 public:
  /// Local.
  void add(const OwnedBlock& block, std::span<const std::byte> bytes);
  /// Collective. On rank 0, the checksums of each tensor that has had blocks added.
  [[nodiscard]] std::vector<std::vector<std::uint64_t>> gather(Comm& comm,
                                                               const SavePlan& plan) const;

 private:
  std::string packed_;
};

/// Collective. Moves and hashes every block without writing it. Rank 0 gets each tensor's digest.
[[nodiscard]] std::vector<std::uint64_t> digests_of(Comm& comm, const SavePlan& plan,
                                                    const LocalTiles& tiles, Scratch& scratch);

/// Collective. Pieces that several ranks hold and that differ between them are `misuse`, since each
/// holder writes a part of such a piece.
void check_replicas(Comm& comm, const SavePlan& plan, const LocalTiles& tiles);

}  // namespace shardkeep
