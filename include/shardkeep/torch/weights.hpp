/// @file
/// Tensors that stand in for a module's parameters: fp32 master weights, and ZeRO's flat buffers.
/// An optimizer that trains them is added with `state.add("optimizer", optimizer, weights)`. Its
/// state is then stored under the parameters' names, so it restores into any other arrangement.
#pragma once

#include <torch/nn/module.h>

#include <cstdint>
#include <string>
#include <vector>

#include <shardkeep/state.hpp>

namespace shardkeep {

/// Made by the functions below. The module must be in the same state.
struct Weights {
  /// What `tensor` has of one parameter.
  struct Span {
    std::string name;
    at::Tensor parameter;
    at::Tensor tensor;
    bool is_flat = false;  ///< If not, `tensor` has the parameter's shape, and all of it.
    std::int64_t in_parameter = 0;
    std::int64_t in_tensor = 0;
    std::int64_t elements = 0;
  };

  const torch::nn::Module* module = nullptr;
  std::vector<Span> spans;
};

struct FlatOrder {
  /// The parameters in the buffer, in order. By default all the module's, with tied ones once.
  std::vector<at::Tensor> parameters{};
  /// Each parameter starts at a multiple of this.
  std::int64_t align_elements = 1;
};

/// `shard` is this rank's part, from element `begin` on, of a buffer in which the parameters lie
/// end to end. It may reach into padding, which is not stored.
[[nodiscard]] Weights flat_buffer(const torch::nn::Module& module, const at::Tensor& shard,
                                  std::int64_t begin = 0, const FlatOrder& order = {});

/// One master for each of `parameters`, which by default are all the module's, with tied ones once.
[[nodiscard]] Weights master_weights(const torch::nn::Module& module,
                                     const std::vector<at::Tensor>& masters,
                                     const std::vector<at::Tensor>& parameters = {});

/// `state.add("master", weights)` stores the weights themselves; a mere view of the parameters
/// needs no such line. What a restore does not load of them, it copies from the parameters.
template <>
struct Adapter<Weights> {
  static constexpr Role role = Role::derived;
  static Component component(const Weights& weights);
};

}  // namespace shardkeep
