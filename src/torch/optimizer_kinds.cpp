#include "torch/optimizer_kinds.hpp"

#include <torch/optim/adagrad.h>
#include <torch/optim/adam.h>
#include <torch/optim/adamw.h>
#include <torch/optim/lbfgs.h>
#include <torch/optim/rmsprop.h>
#include <torch/optim/sgd.h>

#include "base/error.hpp"
#include "base/json.hpp"

namespace shardkeep {
namespace {

namespace optim = torch::optim;

template <class T, class... Choices>
concept OneOf = (std::same_as<T, Choices> || ...);

// Each `fields` names the members of one struct, for both directions.
#define FIELD(name) visit(#name, self.name())

void fields(optim::SGDOptions& self, auto&& visit) {
  FIELD(lr), FIELD(momentum), FIELD(dampening), FIELD(weight_decay), FIELD(nesterov);
}
void fields(optim::SGDParamState& self, auto&& visit) { FIELD(momentum_buffer); }

void fields(OneOf<optim::AdamOptions, optim::AdamWOptions> auto& self, auto&& visit) {
  FIELD(lr), FIELD(betas), FIELD(eps), FIELD(weight_decay), FIELD(amsgrad);
}
void fields(OneOf<optim::AdamParamState, optim::AdamWParamState> auto& self, auto&& visit) {
  FIELD(step), FIELD(exp_avg), FIELD(exp_avg_sq), FIELD(max_exp_avg_sq);
}

void fields(optim::AdagradOptions& self, auto&& visit) {
  FIELD(lr), FIELD(lr_decay), FIELD(weight_decay), FIELD(initial_accumulator_value), FIELD(eps);
}
void fields(optim::AdagradParamState& self, auto&& visit) { FIELD(step), FIELD(sum); }

void fields(optim::RMSpropOptions& self, auto&& visit) {
  FIELD(lr), FIELD(alpha), FIELD(eps), FIELD(weight_decay), FIELD(momentum), FIELD(centered);
}
void fields(optim::RMSpropParamState& self, auto&& visit) {
  FIELD(step), FIELD(square_avg), FIELD(momentum_buffer), FIELD(grad_avg);
}

void fields(optim::LBFGSOptions& self, auto&& visit) {
  FIELD(lr), FIELD(max_iter), FIELD(max_eval), FIELD(tolerance_grad), FIELD(tolerance_change);
  FIELD(history_size), FIELD(line_search_fn);
}
void fields(optim::LBFGSParamState& self, auto&& visit) {
  FIELD(func_evals), FIELD(n_iter), FIELD(t), FIELD(prev_loss), FIELD(d), FIELD(H_diag);
  FIELD(prev_flat_grad), FIELD(old_dirs), FIELD(old_stps), FIELD(ro), FIELD(al);
}

#undef FIELD

template <class T>
concept Optional = requires(T value) { value.has_value(); };
template <class T>
concept TensorList = OneOf<T, std::deque<at::Tensor>, std::vector<at::Tensor>>;

/// A list is stored as its length, and its tensors as `name.0`, `name.1`, and so on.
template <class T>
void get(const std::string& name, const T& value, ParameterState& state) {
  if constexpr (std::same_as<T, at::Tensor>) {
    if (value.defined()) state.tensors[name] = value;
  } else if constexpr (Optional<T>) {
    state.numbers[name] = nullptr;
    if (value) get(name, *value, state);
  } else if constexpr (TensorList<T>) {
    state.numbers[name] = value.size();
    for (std::size_t i = 0; i < value.size(); ++i)
      get(fmt::format("{}.{}", name, i), value[i], state);
  } else {
    state.numbers[name] = value;
  }
}

template <class T>
void set(const std::string& name, T& value, const ParameterState& state) {
  if constexpr (std::same_as<T, at::Tensor>) {
    if (const auto found = state.tensors.find(name); found != state.tensors.end())
      value = found->second;
  } else if constexpr (Optional<T>) {
    value.reset();
    if (!state.numbers.at(name).is_null()) set(name, value.emplace(), state);
  } else if constexpr (TensorList<T>) {
    value.resize(integer_in(state.numbers.at(name), 0, 1'000'000));
    for (std::size_t i = 0; i < value.size(); ++i)
      set(fmt::format("{}.{}", name, i), value[i], state);
  } else {
    state.numbers.at(name).get_to(value);
  }
}

ParameterState get_all(auto& object) {
  ParameterState state;
  fields(object, [&](const char* name, const auto& value) { get(name, value, state); });
  return state;
}

void set_all(auto& object, const ParameterState& state) {
  fields(object, [&](const char* name, auto& value) { set(name, value, state); });
}

template <class Options, class State>
OptimizerKind describe(std::string name) {
  OptimizerKind kind;
  kind.name = std::move(name);
  if constexpr (!std::same_as<State, optim::LBFGSParamState>) {
    State blank;
    fields(blank, [&]<class T>(const char* field, const T&) {
      if constexpr (std::same_as<T, at::Tensor>) kind.moments.emplace_back(field);
    });
  }
  kind.get_options = [](auto& options) { return get_all(dynamic_cast<Options&>(options)).numbers; };
  kind.set_options = [](auto& options, const Json& stored) {
    set_all(dynamic_cast<Options&>(options), {stored, {}});
  };
  kind.get_state = [](auto& state) { return get_all(dynamic_cast<State&>(state)); };
  kind.make_state = [](const ParameterState& stored) {
    auto state = std::make_unique<State>();
    set_all(*state, stored);
    return state;
  };
  kind.needs_state = std::same_as<State, optim::AdagradParamState>;
  return kind;
}

}  // namespace

OptimizerKind kind_of(optim::Optimizer& optimizer) {
  if (dynamic_cast<optim::SGD*>(&optimizer) != nullptr) {
    return describe<optim::SGDOptions, optim::SGDParamState>("SGD");
  }
  if (dynamic_cast<optim::Adam*>(&optimizer) != nullptr) {
    return describe<optim::AdamOptions, optim::AdamParamState>("Adam");
  }
  if (dynamic_cast<optim::AdamW*>(&optimizer) != nullptr) {
    return describe<optim::AdamWOptions, optim::AdamWParamState>("AdamW");
  }
  if (dynamic_cast<optim::Adagrad*>(&optimizer) != nullptr) {
    return describe<optim::AdagradOptions, optim::AdagradParamState>("Adagrad");
  }
  if (dynamic_cast<optim::RMSprop*>(&optimizer) != nullptr) {
    return describe<optim::RMSpropOptions, optim::RMSpropParamState>("RMSprop");
  }
  if (dynamic_cast<optim::LBFGS*>(&optimizer) != nullptr) {
    return describe<optim::LBFGSOptions, optim::LBFGSParamState>("LBFGS");
  }
  fail(ErrorKind::misuse,
       "only SGD, Adam, AdamW, Adagrad, RMSprop and LBFGS are known; add any other optimizer as a "
       "function that declares its entries");
}

}  // namespace shardkeep
