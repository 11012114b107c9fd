#pragma once

#include <torch/nn/module.h>
#include <torch/nn/pimpl.h>

#include <concepts>

#include <shardkeep/error.hpp>
#include <shardkeep/state.hpp>

namespace shardkeep {

namespace detail {
void declare_module(Entries& entries, const torch::nn::Module& module);

/// A module's holder, or a pointer that shares a module.
template <class T>
concept ModuleHandle = std::is_base_of_v<torch::detail::ModuleHolderIndicator, T> ||
                       (std::same_as<T, std::shared_ptr<typename T::element_type>> &&
                        std::derived_from<typename T::element_type, torch::nn::Module>);

template <ModuleHandle T>
auto module_in(T& handle) {
  if constexpr (requires { handle.is_empty(); }) {
    if (!handle.is_empty()) return handle.ptr();
  } else if (handle) {
    return handle;
  }
  throw Error(ErrorKind::misuse, "the module's holder is empty");
}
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

/// `state.add("model", model)` is `state.add("model", *model)`. If the holder is assigned to later,
/// the state still has the old module, and refuses to go on once nothing else has that.
template <detail::ModuleHandle T>
struct Adapter<T> {
  static auto referent(T& handle) { return detail::module_in(handle); }
};

}  // namespace shardkeep
