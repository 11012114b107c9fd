#include "state/lazy.hpp"

namespace shardkeep {

HeldComponents::HeldComponents(Comm& comm, std::vector<LazyMember> members)
    : members_(std::move(members)) {
  if (members_.empty()) return;
  std::string names;
  for (const auto& [name, component] : members_) {
    holds_.push_back(component->hold());
    names += printable(name) + " ";
  }
  comm.agree("wait for transfers of partitions", {}, names);
}

void HeldComponents::exclude_reads() {
  for (const auto& hold : holds_) hold->exclude_reads();
}

void HeldComponents::adopt(Comm& comm, const std::shared_ptr<BlockSource>& source,
                           LazyComponent::Adoption adoption) {
  if (members_.empty()) return;
  std::vector<std::function<void()>> actions;
  comm.run_phase("open the partitions", [&] {
    exclude_reads();
    for (const auto& [name, component] : members_)
      actions.push_back(component->prepare(source, name, adoption));
  });
  comm.run_phase("drop written partitions", [&] {
    for (const auto& action : actions) action();
  });
}

}  // namespace shardkeep
