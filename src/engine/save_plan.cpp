#include "engine/save_plan.hpp"

#include "catalog/manifest.hpp"

namespace shardkeep {

SavePlan with_whole_blocks(SavePlan plan, int rank) {
  for (auto& [facts, tilings] : plan.layouts) {
    tilings.assign(1, {.whole = all_of(whole_box(facts.shape)), .holders = {}});
    tilings[0].holders.push_back(rank);
  }
  for (Round& round : plan.rounds) {
    round.lent.clear();
    for (OwnedBlock& block : round.owned) block = {block.tensor, block.bytes, 0, {}, block.bytes};
  }
  return plan;
}

std::shared_ptr<const SavePlan> SavePlanner::plan(Comm& comm, const Walked& walked,
                                                  const Transfer& transfer,
                                                  const Scratch& scratch) {
  std::string claims = wire::pack(walked.annotations);
  for (const Declared& tensor : walked.tensors) wire::append(claims, tensor.claim);
  if (comm.all(plan_ && claims == claims_)) return plan_;

  plan_.reset();
  Agreement agreement = agree_on_state(comm, walked, Direction::save);
  auto plan = std::make_shared<SavePlan>();
  comm.run_phase("save: plan", [&] {
    if (std::ssize(agreement.layouts) > max_tensors) {
      fail(ErrorKind::misuse, "{} tensors are above the limit of {}", agreement.layouts.size(),
           max_tensors);
    }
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
  });
  plan->rounds = plan_rounds(comm, plan->layouts, Direction::save, transfer.block_bytes, scratch);
  claims_ = std::move(claims);
  return plan_ = std::move(plan);
}

}  // namespace shardkeep
