#include <ATen/core/Tensor.h>
#include <ATen/core/grad_mode.h>

#include <map>
#include <set>

#include <shardkeep/torch/loss_scaler.hpp>

#include "base/error.hpp"

namespace shardkeep {

LossScaler::LossScaler(ScalerOptions options) : options_(options), scale_(options.initial_scale) {
  if (!(options.initial_scale > 0 && options.growth_factor > 1 && options.backoff_factor > 0 &&
        options.backoff_factor < 1 && options.growth_interval > 0)) {
    fail(
        ErrorKind::misuse,
        "a loss scaler needs a positive scale and interval, a growth factor above 1, and a backoff "
        "factor between 0 and 1");
  }
}

at::Tensor LossScaler::scale(const at::Tensor& loss) const { return loss.mul(scale_); }

bool LossScaler::unscale(torch::optim::Optimizer& optimizer, MPI_Comm comm) {
  const at::NoGradGuard no_grad;
  std::set<const void*> seen;        // A tied parameter may be listed twice.
  std::map<int, at::Tensor> checks;  // By device.
  for (const auto& group : optimizer.param_groups()) {
    for (const at::Tensor& parameter : group.params()) {
      if (!parameter.grad().defined() || !seen.insert(parameter.unsafeGetTensorImpl()).second)
        continue;
      const at::Tensor gradient = parameter.grad().div_(scale_);
      const at::Tensor is_finite =
          (gradient.is_sparse() ? gradient._values() : gradient).isfinite().all();
      at::Tensor& all = checks[gradient.get_device()];
      all = all.defined() ? all.logical_and(is_finite) : is_finite;
    }
  }
  // The results are fetched last, so that a device is waited for once.
  int finite = std::ranges::all_of(checks,
                                   [](const std::pair<const int, at::Tensor>& one) {
                                     return one.second.item<bool>();
                                   })
                   ? 1
                   : 0;
  MPI_Allreduce(MPI_IN_PLACE, &finite, 1, MPI_INT, MPI_MIN, comm);
  if (finite == 0) {
    scale_ *= options_.backoff_factor;
    good_steps_ = 0;
  } else if (++good_steps_ >= options_.growth_interval) {
    scale_ *= options_.growth_factor;
    good_steps_ = 0;
  }
  return finite == 1;
}

// The names are those of PyTorch's GradScaler.
Json LossScaler::state_dict() const {
  return {{"scale", scale_},
          {"growth_factor", options_.growth_factor},
          {"backoff_factor", options_.backoff_factor},
          {"growth_interval", options_.growth_interval},
          {"_growth_tracker", good_steps_}};
}

void LossScaler::load_state_dict(const Json& state) {
  state.at("scale").get_to(scale_);
  state.at("growth_factor").get_to(options_.growth_factor);
  state.at("backoff_factor").get_to(options_.backoff_factor);
  state.at("growth_interval").get_to(options_.growth_interval);
  state.at("_growth_tracker").get_to(good_steps_);
}

}  // namespace shardkeep
