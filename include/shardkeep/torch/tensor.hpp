#pragma once

#include <ATen/core/TensorBody.h>

#include <map>
#include <string>

#include <shardkeep/state.hpp>

namespace shardkeep {

/// A dense tensor of any dtype, strides and device, without a copy. Others are refused.
[[nodiscard]] LocalTensor local_tensor(const at::Tensor& tensor);

namespace detail {
/// Declares a tensor, and names it in any refusal.
void declare_tensor(Entries& entries, Slot slot, const at::Tensor& tensor);
}  // namespace detail

/// `state.add("table", table[, placement])`. It refers to the variable, which may be assigned to.
template <>
struct Adapter<at::Tensor> {
  static Component component(const at::Tensor& tensor);
};

/// `state.add("tables", tensors, placements)`
template <>
struct Adapter<std::map<std::string, at::Tensor>> {
  static Component component(const std::map<std::string, at::Tensor>& tensors);
};

}  // namespace shardkeep
