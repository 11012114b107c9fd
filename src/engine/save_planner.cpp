#include "engine/save_planner.hpp"

#include "state/drift.hpp"
#include "state/fitting.hpp"
#include "state/limits.hpp"

namespace shardkeep {

std::shared_ptr<const SavePlan> SavePlanner::without_runs(Comm& comm, const Scratch& scratch) {
  if (plan_->files.runs().empty()) return plan_;
  if (without_runs_) return without_runs_;
  auto plan = std::make_shared<SavePlan>(*plan_);
  plan->rounds = plan_rounds(comm, plan->layouts, Direction::save, plan->block_bytes, scratch);
  return without_runs_ = std::move(plan);
}

SavePlan with_whole_blocks(Comm& comm, SavePlan plan, const WholeBlocks& whole,
                           const Scratch& scratch) {
  for (std::size_t tensor = 0; TensorLayout& layout : plan.layouts) {
    if (plan.twins[tensor++] >= 0 || layout.facts.bytes() == 0) continue;
    layout = {layout.facts, {{.whole = all_of(whole_box(layout.facts.shape)), .holders = {}}}};
    layout.tilings[0].holders.push_back(comm.rank());
  }
  plan.rounds = plan_rounds(comm, plan.layouts, Direction::save, plan.block_bytes, scratch,
                            &plan.files, &whole);
  return plan;
}

const Agreement& SavePlanner::agree(Comm& comm, Walked& walked) {
  std::string claims = wire::pack(walked.annotations);
  for (const Declared& tensor : walked.tensors) wire::append(claims, tensor.claim);
  if (!comm.all(agreement_ && claims == claims_)) {
    plan_ = without_runs_ = nullptr;
    agreement_.reset();
    claims_ = std::move(claims);
    agreement_ = agree_on_state(comm, walked, Direction::save);
  }
  fit_to_tiles(comm, walked.tensors, agreement_.value().layouts);
  return agreement_.value();
}

std::shared_ptr<const SavePlan> SavePlanner::plan(Comm& comm, const std::vector<int>& drifted,
                                                  const Transfer& transfer, const Grain& grain,
                                                  const Scratch& scratch) {
  if (plan_ && drifted == drifted_) return plan_;
  plan_ = without_runs_ = nullptr;
  drifted_ = drifted;
  auto plan = std::make_shared<SavePlan>();
  comm.run_phase("save: plan", [&] {
    Agreement agreement = with_copies(agreement_.value(), drifted);
    require_within_limits(0, std::ssize(agreement.layouts));
    for (int tensor = 0; tensor < std::ssize(agreement.layouts); ++tensor) {
      plan->twins.push_back(agreement.twin_of(tensor));
    }
    for (const auto& [kind, key] : agreement.annotations) {
      if (kind == Annotation::Kind::component) plan->components.insert(key.component);
    }
    plan->layouts = std::move(agreement.layouts);
    for (std::size_t tensor = 0; tensor < plan->twins.size(); ++tensor) {
      if (comm.is_root())
        plan->layout_texts.push_back(layout_text(plan->layouts[tensor], comm.size()));
      if (plan->twins[tensor] >= 0) plan->layouts[tensor].tilings.clear();
    }
    plan->block_bytes = transfer.block_bytes;
    plan->files = FileMap(plan->layouts, plan->twins, plan->block_bytes, comm.size(), grain);
  });
  plan->rounds = plan_rounds(comm, plan->layouts, Direction::save, transfer.block_bytes, scratch,
                             &plan->files);
  return plan_ = std::move(plan);
}

}  // namespace shardkeep
