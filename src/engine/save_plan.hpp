#pragma once

#include <memory>
#include <string>

#include "engine/block_exchange.hpp"
#include "state/agreement.hpp"

namespace shardkeep {

/// All about a save that follows from the placements alone.
struct SavePlan {
  std::vector<TensorLayout> layouts;  ///< A tied tensor has no tilings: its twin's bytes serve.
  std::int64_t block_bytes = 0;
  std::vector<int> twins;
  std::set<std::string> components;

  FileMap files;
  std::vector<Round> rounds;
  /// On rank 0, for the manifest. They outlast `with_whole_blocks`.
  std::vector<std::string> layout_texts{};
};

/// Collective. The same plan for a sink that has no runs, so that each block stays with a holder.
[[nodiscard]] std::shared_ptr<const SavePlan> without_runs(Comm& comm,
                                                           std::shared_ptr<const SavePlan> plan,
                                                           const Scratch& scratch);

/// Collective. The same plan for ranks that have the blocks whole already, so that only runs need
/// an exchange. To each rank, a tensor is then one tile that it holds alone.
[[nodiscard]] SavePlan with_whole_blocks(Comm& comm, SavePlan plan, const WholeBlocks& whole,
                                         const Scratch& scratch);

/// Agrees on a plan, and reuses it for as long as no rank's placements change.
class SavePlanner {
 public:
  /// Collective. With unchanged placements it is one reduction.
  [[nodiscard]] std::shared_ptr<const SavePlan> plan(Comm& comm, const Walked& walked,
                                                     const Transfer& transfer, const Grain& grain,
                                                     const Scratch& scratch);

 private:
  std::string claims_;
  std::shared_ptr<const SavePlan> plan_;
};

}  // namespace shardkeep
