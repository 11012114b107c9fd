#pragma once

#include <torch/nn/module.h>

#include <concepts>

#include <shardkeep/state.hpp>

namespace shardkeep {

namespace detail {
void declare_module(Entries& entries, const torch::nn::Module& module);
}  // namespace detail

/// `state.add("model", *model, placements, names)` stores parameters and buffers. Tied weights are
/// stored once, under all their names.
template <std::derived_from<torch::nn::Module> T>
struct Adapter<T> {
  static constexpr Role role = Role::model;

  static Component component(T& module) {
    return [&module](Entries& entries) {
      detail::declare_module(entries, module);
      if constexpr (Stateful<T>) declare_state(entries, module);
    };
  }
};

}  // namespace shardkeep
