#pragma once

#include <shardkeep/torch/weights.hpp>

namespace shardkeep {

/// The module's parameters, each standing in for itself.
[[nodiscard]] Weights own_weights(const torch::nn::Module& module);

/// The slot of a span's parameter, narrowed to what the span has of it.
[[nodiscard]] Slot slot_of(Entries& entries, const Weights& weights, const Weights::Span& span);

/// The span's part of a tensor that is shaped like `span.tensor`.
[[nodiscard]] at::Tensor part_of(const at::Tensor& tensor, const Weights::Span& span);

}  // namespace shardkeep
