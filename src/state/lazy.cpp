#include "state/lazy.hpp"

namespace shardkeep {

PausedComponents::PausedComponents(Comm& comm, std::vector<LazyMember> members)
    : comm_(comm), members_(std::move(members)) {
  if (members_.empty()) return;
  std::string names;
  for (const auto& [name, component] : members_) {
    component->pause();
    names += printable(name) + " ";
  }
  try {
    comm.agree("wait for transfers of partitions", {}, names);
  } catch (...) {
    resume();
    throw;
  }
}

void PausedComponents::resume() noexcept {
  for (const auto& member : members_) member.component->resume();
}

void PausedComponents::adopt(const std::shared_ptr<BlockSource>& source,
                             LazyComponent::Adoption adoption) {
  if (members_.empty()) return;
  std::vector<std::function<void()>> actions;
  comm_.run_phase("open the partitions", [&] {
    for (const auto& [name, component] : members_)
      actions.push_back(component->prepare(source, name, adoption));
  });
  comm_.run_phase("drop written partitions", [&] {
    for (const auto& action : actions) action();
  });
}

}  // namespace shardkeep
