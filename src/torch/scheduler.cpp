#include <cmath>
#include <limits>

#include <shardkeep/torch/scheduler.hpp>

#include "base/error.hpp"

namespace shardkeep {
namespace {

using torch::optim::LRScheduler;

/// A derived class may name protected members.
struct Protected : LRScheduler {
  static constexpr auto step_count = &Protected::step_count_;
  static constexpr auto current_rates = &Protected::get_current_lrs;
};

/// An explicit instantiation may name a private one. Schedulers such as `StepLR` work from the
/// optimizer's current rates, so without setting those a warm start would lose the schedule.
using SetRates = void (LRScheduler::*)(const std::vector<double>&);
SetRates set_rates();
template <SetRates Member>
struct Private {
  friend SetRates set_rates() { return Member; }
};
template struct Private<&LRScheduler::set_optimizer_lrs>;

void require_group_count(const Json& stored_rates, std::size_t groups) {
  if (stored_rates.size() != groups) {
    fail(ErrorKind::mismatch, "it was saved for {} parameter groups, and the optimizer has {}",
         stored_rates.size(), groups);
  }
}

}  // namespace

void detail::declare_scheduler(Entries& entries, LRScheduler& scheduler) {
  const std::vector<double> rates = (scheduler.*Protected::current_rates)();
  const Slot slot = entries.slot("schedule");
  if (entries.will_load(slot))
    require_group_count(entries.stored_value(slot.name)->at("lrs"), rates.size());
  entries.value(slot, {{"step_count", scheduler.*Protected::step_count}, {"lrs", rates}},
                [&scheduler](const Json& stored) {
                  stored.at("step_count").get_to(scheduler.*Protected::step_count);
                  (scheduler.*set_rates())(stored.at("lrs"));
                });
}

ReduceOnPlateau::ReduceOnPlateau(torch::optim::Optimizer& optimizer, PlateauOptions options)
    : optimizer_(&optimizer),
      options_(options),
      best_(std::numeric_limits<double>::infinity() * (options.goal == Goal::min ? 1 : -1)) {
  if (!(options.factor > 0 && options.factor < 1) || options.patience < 0 || options.cooldown < 0) {
    fail(ErrorKind::misuse,
         "factor must be between 0 and 1, and patience and cooldown not negative");
  }
}

void ReduceOnPlateau::step(double metric) {
  const double gain = options_.goal == Goal::min ? best_ - metric : metric - best_;
  const bool relative = options_.relative && std::isfinite(best_);
  if (gain > options_.threshold * (relative ? std::abs(best_) : 1)) {
    best_ = metric;
    bad_steps_ = 0;
  } else {
    ++bad_steps_;
  }
  if (cooldown_left_ > 0) {
    --cooldown_left_;
    bad_steps_ = 0;
  }
  if (bad_steps_ <= options_.patience) return;
  for (auto& group : optimizer_->param_groups()) {
    const double rate = group.options().get_lr();
    group.options().set_lr(std::min(rate, std::max(rate * options_.factor, options_.min_lr)));
  }
  cooldown_left_ = options_.cooldown;
  bad_steps_ = 0;
}

Json ReduceOnPlateau::state_dict() const {
  Json rates = Json::array();
  for (const auto& group : optimizer_->param_groups()) rates.push_back(group.options().get_lr());
  return {{"best", best_},
          {"bad_steps", bad_steps_},
          {"cooldown_left", cooldown_left_},
          {"lrs", rates}};
}

void ReduceOnPlateau::load_state_dict(const Json& state) {
  auto& groups = optimizer_->param_groups();
  require_group_count(state.at("lrs"), groups.size());
  state.at("best").get_to(best_);
  state.at("bad_steps").get_to(bad_steps_);
  state.at("cooldown_left").get_to(cooldown_left_);
  for (std::size_t i = 0; i < groups.size(); ++i) groups[i].options().set_lr(state["lrs"][i]);
}

}  // namespace shardkeep
