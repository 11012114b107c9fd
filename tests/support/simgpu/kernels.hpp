// PyTorch's operators on a simulated device. Nearly all are the CPU's kernels, run by a stream.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_strided.h>
#include <ATen/ops/from_blob.h>

#include <optional>

#include "backend.hpp"

namespace simgpu {

using at::Tensor;
using torch::jit::Stack;

inline std::int64_t bytes_of(const Tensor& tensor) {
  return tensor.numel() * tensor.element_size();
}

/// What a kernel is given: an address, which keeps nothing alive.
inline Tensor raw(const Tensor& tensor) {
  const auto options = at::TensorOptions(tensor.scalar_type());
  if (tensor.numel() == 0) return at::empty(tensor.sizes(), options);
  void* address = const_cast<void*>(tensor.const_data_ptr());
  Tensor alias = at::from_blob(tensor.is_cpu() ? address : backing(address), tensor.sizes(),
                               tensor.strides(), options);
  alias._set_conj(tensor.is_conj());
  alias._set_neg(tensor.is_neg());
  return alias;
}

inline Queue::Work copying(const Tensor& to, const Tensor& from) {
  return [to, from] { to.copy_(from); };
}

inline void copy_between_devices(const Tensor& to, const Tensor& from) {
  Queue& queue = current_queue(from.device().index());
  Queue& other = current_queue(to.device().index());
  const Cost cost = cost_of_kernel(bytes_of(to) + bytes_of(from));
  queue.follow(other.mark());
  queue.give(cost.time, cost.is_really_done ? copying(raw(to), raw(from)) : nullptr);
  other.follow(queue.mark());
}

inline void copy_over_link(const Tensor& to, const Tensor& from, bool non_blocking) {
  const Tensor& on_host = to.is_cpu() ? to : from;
  const void* address = on_host.const_data_ptr();
  Queue& queue = current_queue((to.is_cpu() ? from : to).device().index());
  const bool is_pinned =
      pinned_blocks.holds(address) ||
      registry.holds_copy(address, on_host.is_contiguous() ? bytes_of(on_host) : 0);
  const bool waits = !non_blocking || (to.is_cpu() && !is_pinned);
  // A refused wait must not leave a copy queued into memory that the caller then frees.
  if (waits) count_host_wait();
  ++counted[to.is_cpu() ? copies_to_host : copies_to_device];
  counted[to.is_cpu() ? bytes_to_host : bytes_to_device] += bytes_of(to);

  const Cost cost = cost_of_transfer(bytes_of(to), is_pinned);
  Queue::Work work;
  if (cost.is_really_done) {
    work = copying(raw(to), from.is_cpu() && !is_pinned ? raw(from).clone() : raw(from));
  }
  queue.give(cost.time, std::move(work));
  pinned_blocks.note_use(address, queue);
  registry.note_copy(address, queue);
  if (waits) queue.mark().await();
}

inline Tensor& copy(Tensor& to, const Tensor& from, bool non_blocking) {
  if (to.numel() == 0) return to;
  const Launch launch;
  if (to.is_cpu() || from.is_cpu()) {
    copy_over_link(to, from, non_blocking);
  } else {
    copy_between_devices(to, from);
  }
  return to;
}

using TensorMap = std::function<Tensor(const Tensor&)>;

inline c10::IValue map_tensors(const c10::IValue& value, const TensorMap& change) {
  if (value.isTensor()) return value.toTensor().defined() ? change(value.toTensor()) : value;
  if (!value.isTensorList() && !value.isOptionalTensorList()) return value;
  auto list = value.toList().copy();
  for (std::size_t i = 0; i < list.size(); ++i) list.set(i, map_tensors(list.get(i), change));
  return list;
}

inline bool is_written(const c10::Argument& one) {
  return one.alias_info() != nullptr && one.alias_info()->isWrite();
}

/// One call of an operator.
class Kernel {
 public:
  Kernel(const c10::OperatorHandle& op, Stack arguments)
      : op_(op), schema_(op.schema()), arguments_(std::move(arguments)) {
    for (std::size_t i = 0; i < arguments_.size(); ++i) {
      const bool writes = is_written(schema_.arguments()[i]);
      if (writes) written_.push_back(i);
      map_tensors(arguments_[i], [&](const Tensor& tensor) {
        note_tensor(tensor, writes);
        return tensor;
      });
    }
    if (device_ < 0) device_ = current_device();
  }

  /// A kernel that only fills given tensors is queued. Any other runs at once, after what is
  /// queued, since the shapes of its results are not known before.
  void launch(Stack& results) {
    Queue& queue = current_queue(device_);
    const Cost cost = cost_of_kernel(touched_bytes_);
    const bool only_fills = !resizes_ && std::ranges::all_of(schema_.returns(), is_written);
    Stack made;
    if (only_fills && cost.is_really_done) {
      queue.give(cost.time, [op = op_, stack = on_host()]() mutable { op.callBoxed(stack); });
    } else if (only_fills) {
      queue.give(cost.time);
    } else if (!cost.is_really_done && written_.empty() &&
               op_.hasKernelForDispatchKey(c10::DispatchKey::Meta)) {
      queue.give(cost.time);
      made = shapes_of_results();
    } else {
      if (schema_.name() == "aten::_local_scalar_dense") count_host_wait();
      queue.give(cost.time);
      drain(queue);
      made = run_now();
    }
    for (std::size_t i = 0, next = 0; i < schema_.returns().size(); ++i) {
      results.push_back(is_written(schema_.returns()[i])
                            ? arguments_[written_[next++]]
                            : map_tensors(made[i], [&](const Tensor& one) { return place(one); }));
    }
  }

 private:
  void note_tensor(const Tensor& tensor, bool writes) {
    if (tensor.is_cpu()) {
      TORCH_CHECK(
          (tensor.dim() == 0 && !writes) || schema_.name().find("index") != std::string::npos,
          schema_.name(), ": expected all tensors to be on the same device, and one is on the CPU");
      return;
    }
    TORCH_CHECK(device_ < 0 || device_ == tensor.device().index(), schema_.name(),
                ": tensors are on two devices");
    device_ = index_of(tensor.device());
    resizes_ |= writes && tensor.numel() == 0;
    touched_bytes_ += bytes_of(tensor);
  }

  /// The arguments for the CPU's kernel. It advances the generator.
  Stack on_host() const {
    Stack stack;
    for (std::size_t i = 0; i < arguments_.size(); ++i) {
      if (schema_.arguments()[i].name() == "generator") {
        const at::Generator own = arguments_[i].isGenerator() ? arguments_[i].toGenerator()
                                                              : hooks.getDefaultGenerator(device_);
        TORCH_CHECK(own.device().type() == device_type, "expected a generator of the device");
        stack.emplace_back(own.get<Generator>()->for_kernel());
        continue;
      }
      stack.push_back(map_tensors(arguments_[i], [](const Tensor& tensor) {
        if (!tensor.is_cpu()) return raw(tensor);
        return tensor.unsafeGetTensorImpl()->is_wrapped_number() ? tensor : raw(tensor).clone();
      }));
    }
    return stack;
  }

  Stack run_now() const {
    const Stack given = on_host();
    Stack stack = given;
    op_.callBoxed(stack);
    for (const auto i : written_) {
      if (!arguments_[i].isTensor() || arguments_[i].toTensor().numel() > 0) continue;
      raw(arguments_[i].toTensor().resize_(given[i].toTensor().sizes())).copy_(given[i].toTensor());
    }
    return stack;
  }

  Stack shapes_of_results() const {
    Stack stack;
    for (const c10::IValue& argument : arguments_) {
      stack.push_back(map_tensors(argument, [](const Tensor& tensor) {
        if (tensor.is_cpu()) return tensor;
        return at::empty_strided(tensor.sizes(), tensor.strides(),
                                 tensor.options().device(c10::kMeta));
      }));
    }
    op_.callBoxed(stack);
    return stack;
  }

  Tensor place(const Tensor& result) const {
    Tensor placed =
        at::empty(result.sizes(), result.options().device(c10::Device(device_type, device_)));
    if (!result.is_meta()) raw(placed).copy_(result);
    return placed;
  }

  const c10::OperatorHandle& op_;
  const c10::FunctionSchema& schema_;
  const Stack arguments_;
  std::vector<std::size_t> written_;  ///< Indices into `arguments_`.
  int device_ = -1;
  std::int64_t touched_bytes_ = 0;
  bool resizes_ = false;
};

inline void run_operator(const c10::OperatorHandle& op, Stack* stack) {
  const auto& schema = op.schema();
  const auto& returns = schema.returns();
  const bool is_view =
      !returns.empty() && returns[0].alias_info() != nullptr && !is_written(returns[0]);
  if (is_view || schema.name() == "aten::set_" || schema.name() == "aten::is_set_to") {
    op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), stack);
    return;
  }
  const Launch launch;
  Kernel(op, torch::jit::pop(*stack, schema.arguments().size())).launch(*stack);
}

inline constexpr c10::DispatchKeySet device_keys(c10::DispatchKey::PrivateUse1);

inline Tensor empty(c10::IntArrayRef size, std::optional<at::ScalarType> dtype,
                    std::optional<at::Layout>, std::optional<at::Device> device,
                    std::optional<bool>, std::optional<at::MemoryFormat> format) {
  const c10::OptionalDeviceGuard guard(device);
  return at::detail::empty_generic(size, &device_allocator, device_keys,
                                   c10::dtype_or_default(dtype), format);
}

inline Tensor empty_strided(c10::IntArrayRef size, c10::IntArrayRef strides,
                            std::optional<at::ScalarType> dtype, std::optional<at::Layout>,
                            std::optional<at::Device> device, std::optional<bool>) {
  const c10::OptionalDeviceGuard guard(device);
  return at::detail::empty_strided_generic(size, strides, &device_allocator, device_keys,
                                           c10::dtype_or_default(dtype));
}

inline const Tensor& resize(const Tensor& tensor, c10::IntArrayRef size,
                            std::optional<at::MemoryFormat>) {
  if (tensor.sizes() != size) {
    const auto bytes = at::detail::computeStorageNbytesContiguous(size, tensor.element_size(),
                                                                  tensor.storage_offset());
    if (bytes > tensor.storage().nbytes()) resize_storage(tensor.storage(), bytes);
    tensor.unsafeGetTensorImpl()->set_sizes_contiguous(size);
  }
  return tensor;  // NOLINT(bugprone-return-const-ref-from-parameter): the operator's signature.
}

inline void record_stream(Tensor& tensor, c10::Stream stream) {
  device_blocks.note_use(tensor.storage().data(), queue_of(stream));
}

}  // namespace simgpu
