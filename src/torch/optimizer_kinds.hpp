// What each of LibTorch's optimizers keeps, under the names that PyTorch's Python ones use.
#pragma once

#include <ATen/core/TensorBody.h>

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include <shardkeep/json.hpp>

namespace torch::optim {
class Optimizer;
class OptimizerOptions;
class OptimizerParamState;
}  // namespace torch::optim

namespace shardkeep {

/// The state of one parameter. A tensor that the optimizer has not made is left out.
struct ParameterState {
  Json numbers = Json::object();
  std::map<std::string, at::Tensor> tensors;
};

struct OptimizerKind {
  std::string name;
  /// The tensors that it may keep, each shaped like its parameter. LBFGS has none: its tensors span
  /// all parameters, and their number varies.
  std::vector<std::string> moments;
  std::function<Json(torch::optim::OptimizerOptions&)> get_options;
  std::function<void(torch::optim::OptimizerOptions&, const Json&)> set_options;
  std::function<ParameterState(torch::optim::OptimizerParamState&)> get_state;
  std::function<std::unique_ptr<torch::optim::OptimizerParamState>(const ParameterState&)>
      make_state;
  /// Whether it makes its state when it is constructed, and fails without.
  bool needs_state = false;

  [[nodiscard]] bool spans_all_parameters() const { return moments.empty(); }
};

/// An optimizer of another kind is `misuse`.
[[nodiscard]] OptimizerKind kind_of(torch::optim::Optimizer& optimizer);

}  // namespace shardkeep
