#pragma once

#include <set>

#include "base/log.hpp"
#include "engine/save_planner.hpp"

namespace shardkeep {

/// Each holder of a piece writes a part of it, so replicas that differ would be stored as a mixture
/// that no rank had. Those that never were equal are misplaced, which is `misuse`. Those that drift
/// apart later are a warning, and from then on their lowest holder writes them alone.
class ReplicaCheck {
 public:
  /// How long the caller stands still anyway, of which the samples take a few percent.
  enum class Stall { whole_save, copy, none };

  /// With `strict`, every save compares all bytes, and refuses any difference.
  ReplicaCheck(bool strict, Log log) : strict_(strict), log_(std::move(log)) {}

  /// A resume has made these equal.
  void trust(const std::vector<std::string>& keys) { once_equal_.insert(keys.begin(), keys.end()); }
  /// Leaves the tensors that have drifted to their lowest holders.
  void mark_drifted(std::vector<Declared>& tensors) const;

  /// Collective. Compares all bytes under a new plan, and otherwise samples. Returns false if more
  /// tensors have drifted, which must be marked and planned again.
  [[nodiscard]] bool passes(Comm& comm, const std::shared_ptr<const SavePlan>& plan,
                            const LocalTiles& tiles, Stall stall);

 private:
  [[nodiscard]] bool passes_whole(Comm& comm, const SavePlan& plan, const LocalTiles& tiles);

  bool strict_;
  Log log_;
  std::weak_ptr<const SavePlan> checked_plan_;
  std::int64_t replicated_bytes_ = 0;  // In that plan.
  std::uint64_t samplings_ = 0;
  std::set<std::string> once_equal_;
  std::set<TensorKey> drifted_;
  Buffer bounce_;
};

}  // namespace shardkeep
