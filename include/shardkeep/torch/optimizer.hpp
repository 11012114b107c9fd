#pragma once

#include <torch/optim/optimizer.h>

#include <concepts>

#include <shardkeep/torch/module.hpp>
#include <shardkeep/torch/weights.hpp>

namespace shardkeep {

namespace detail {
Component optimizer_component(torch::optim::Optimizer& optimizer, const torch::nn::Module& module);
Component optimizer_component(torch::optim::Optimizer& optimizer, const Weights& weights);
}  // namespace detail

/// `state.add("optimizer", optimizer, model)`, or with `Weights` in place of the module, for SGD,
/// Adam, AdamW, Adagrad, RMSprop and LBFGS. State is stored by parameter name and placed like its
/// parameter. LBFGS needs replicated parameters.
template <std::derived_from<torch::optim::Optimizer> T>
struct Adapter<T> {
  static Component component(T& optimizer, const torch::nn::Module& module) {
    return detail::optimizer_component(optimizer, module);
  }
  static Component component(T& optimizer, detail::ModuleHandle auto& holder) {
    return detail::optimizer_component(optimizer, *detail::module_in(holder));
  }
  static Component component(T& optimizer, const Weights& weights) {
    return detail::optimizer_component(optimizer, weights);
  }
};

}  // namespace shardkeep
