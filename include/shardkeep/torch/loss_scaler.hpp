#pragma once

#include <mpi.h>
#include <torch/optim/optimizer.h>

#include <cstdint>

#include <shardkeep/json.hpp>

namespace shardkeep {

struct ScalerOptions {
  double initial_scale = 65536;
  double growth_factor = 2;
  double backoff_factor = 0.5;
  std::int64_t growth_interval = 2000;  ///< Good steps in a row before the scale grows.
};

/// Dynamic loss scaling for mixed precision. Add it to the `State`.
///
///     scaler.scale(loss).backward();
///     if (scaler.unscale(optimizer, comm)) optimizer.step();
class LossScaler {
 public:
  explicit LossScaler(ScalerOptions options = {});

  /// Local.
  [[nodiscard]] at::Tensor scale(const at::Tensor& loss) const;
  [[nodiscard]] double current_scale() const { return scale_; }

  /// Collective over `comm`; call it once a step. Divides the gradients by the scale, and adjusts
  /// the scale. Returns whether they are finite on all ranks, and so whether to step.
  [[nodiscard]] bool unscale(torch::optim::Optimizer& optimizer, MPI_Comm comm);

  [[nodiscard]] Json state_dict() const;
  void load_state_dict(const Json& state);

 private:
  ScalerOptions options_;
  double scale_;
  std::int64_t good_steps_ = 0;
};

}  // namespace shardkeep
