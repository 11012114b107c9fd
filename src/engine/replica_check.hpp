#pragma once

#include <set>

#include "base/buffer.hpp"
#include "base/log.hpp"
#include "state/agreement.hpp"

namespace shardkeep {

/// Each holder of a piece writes a part of it, so replicas that differ would be stored as a mixture
/// that no rank had. Every save therefore compares them whole, by digest.
class ReplicaCheck {
 public:
  /// With `strict`, only buffers may differ.
  ReplicaCheck(bool strict, Log log) : strict_(strict), log_(std::move(log)) {}

  /// A restore has loaded these.
  void trust(const std::vector<std::string>& keys) { once_equal_.insert(keys.begin(), keys.end()); }

  /// Collective. The layouts whose replicas differ, in rising order. Those that never were equal
  /// are misplaced, which is `misuse`, unless they were declared as ones that may differ.
  [[nodiscard]] std::vector<int> drifted(Comm& comm, const Agreement& state,
                                         const std::vector<Declared>& tensors);

 private:
  [[nodiscard]] std::vector<int> differing(Comm& comm, const Agreement& state,
                                           const std::vector<Declared>& tensors,
                                           const std::vector<int>& replicated);

  bool strict_;
  Log log_;
  std::set<std::string> once_equal_;
  std::set<std::string> announced_;
  Buffer bounce_;
};

}  // namespace shardkeep
