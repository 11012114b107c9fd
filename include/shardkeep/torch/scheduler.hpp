#pragma once

#include <torch/optim/schedulers/lr_scheduler.h>

#include <concepts>
#include <cstdint>
#include <optional>

#include <shardkeep/options.hpp>
#include <shardkeep/state.hpp>

namespace shardkeep {

namespace detail {
void declare_scheduler(Entries& entries, torch::optim::LRScheduler& scheduler);
}  // namespace detail

/// `state.add("scheduler", scheduler)` stores its step count and the learning rates that it has
/// reached. A subclass with more state than that makes itself `Stateful`.
template <std::derived_from<torch::optim::LRScheduler> T>
struct Adapter<T> {
  static constexpr Role role = Role::scheduler;

  static Component component(T& scheduler) {
    return [&scheduler](Entries& entries) {
      detail::declare_scheduler(entries, scheduler);
      if constexpr (Stateful<T>) declare_state(entries, scheduler);
    };
  }
};

struct PlateauOptions {
  Goal goal = Goal::min;
  double factor = 0.1;
  std::int64_t patience = 10;  ///< Steps without improvement that are put up with.
  double threshold = 1e-4;     ///< What counts as an improvement:
  bool relative = true;        ///< this fraction of the best value, or else this amount.
  std::int64_t cooldown = 0;   ///< Steps after a reduction that do not count.
  double min_lr = 0;
};

/// Lowers the learning rates when a metric has stopped improving. It stands in for LibTorch's
/// `ReduceLROnPlateauScheduler`, whose state cannot be reached.
class ReduceOnPlateau {
 public:
  explicit ReduceOnPlateau(torch::optim::Optimizer& optimizer, PlateauOptions options = {});

  /// Local. Give it the same value on every rank.
  void step(double metric);

  [[nodiscard]] Json state_dict() const;
  void load_state_dict(const Json& state);

 private:
  torch::optim::Optimizer* optimizer_;
  PlateauOptions options_;
  double best_;
  std::int64_t bad_steps_ = 0;
  std::int64_t cooldown_left_ = 0;
};

template <>
struct Adapter<ReduceOnPlateau> {
  static constexpr Role role = Role::scheduler;

  static Component component(ReduceOnPlateau& scheduler) {
    return [&scheduler](Entries& entries) { declare_state(entries, scheduler); };
  }
};

}  // namespace shardkeep
