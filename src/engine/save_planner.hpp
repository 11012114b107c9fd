#pragma once

#include <memory>
#include <string>

#include "engine/block_exchange.hpp"
#include "layout/save_plan.hpp"
#include "state/agreement.hpp"

namespace shardkeep {

/// Collective. The same plan for ranks that have the blocks whole already, so that only runs need
/// an exchange. To each rank, a tensor is then one tile that it holds alone.
[[nodiscard]] SavePlan with_whole_blocks(Comm& comm, SavePlan plan, const WholeBlocks& whole,
                                         const Scratch& scratch);

/// Agrees on a plan, and reuses it for as long as no rank's placements change and the same replicas
/// differ.
class SavePlanner {
 public:
  /// Collective. With unchanged placements it is one reduction.
  [[nodiscard]] const Agreement& agree(Comm& comm, Walked& walked);
  /// Collective. For the last agreement, with copies of its `drifted` layouts.
  [[nodiscard]] std::shared_ptr<const SavePlan> plan(Comm& comm, const std::vector<int>& drifted,
                                                     const Transfer& transfer, const Grain& grain,
                                                     const Scratch& scratch);
  /// Collective. The last plan, for a sink that has no runs, so each block stays with a holder.
  [[nodiscard]] std::shared_ptr<const SavePlan> without_runs(Comm& comm, const Scratch& scratch);

 private:
  std::string claims_;
  std::optional<Agreement> agreement_;
  std::vector<int> drifted_;
  std::shared_ptr<const SavePlan> plan_;
  std::shared_ptr<const SavePlan> without_runs_;
};

}  // namespace shardkeep
