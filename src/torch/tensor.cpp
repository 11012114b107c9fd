#include <ATen/core/Tensor.h>
#include <ATen/ops/from_blob.h>
#include <c10/core/InferenceMode.h>

#include <shardkeep/torch/tensor.hpp>

#include "base/error.hpp"
#include "layout/region.hpp"

namespace shardkeep {
namespace {

DType dtype_of(at::ScalarType type) {
  if (type == at::ScalarType::BComplex32) return DType::bcomplex32;
  if (const auto dtype = dtype_named(c10::getDtypeNames(type).first)) return *dtype;
  fail(ErrorKind::misuse, "tensors of type {} cannot be stored", c10::toString(type));
}

/// Bytes that only LibTorch can reach: on a device, or lazily conjugated or negated.
class CopiedPiece final : public Piece {
 public:
  explicit CopiedPiece(at::Tensor tensor) : tensor_(std::move(tensor)) {}

  void read(std::int64_t offset, std::span<std::byte> out) override {
    for_each_box(offset, out,
                 [](const at::Tensor& part, const at::Tensor& host) { host.copy_(part); });
  }
  void write(std::int64_t offset, std::span<const std::byte> in) override {
    for_each_box(offset, in,
                 [](const at::Tensor& part, const at::Tensor& host) { part.copy_(host); });
  }

 private:
  template <class Copy>
  void for_each_box(std::int64_t offset, std::span<const std::byte> bytes, Copy copy) const {
    const c10::InferenceMode no_autograd;
    const auto size = tensor_.element_size();
    const Range elements{offset / size, (offset + std::ssize(bytes)) / size};
    const at::Tensor whole = tensor_.is_contiguous() ? tensor_.view(-1) : tensor_;
    for (const Box& box : boxes_of({whole_box(whole.sizes().vec()), elements})) {
      at::Tensor part = whole;
      for (std::int64_t axis = 0; axis < whole.dim(); ++axis) {
        part = part.narrow(axis, box.offset[axis], box.shape[axis]);
      }
      copy(part, at::from_blob(const_cast<std::byte*>(bytes.data()), box.shape, tensor_.dtype()));
      bytes = bytes.subspan(part.nbytes());
    }
  }

  at::Tensor tensor_;
};

void require_dense(const at::Tensor& tensor) {
  if (!tensor.defined()) fail(ErrorKind::misuse, "the tensor is undefined");
  if (tensor.is_quantized()) {
    fail(ErrorKind::misuse, "quantised tensors cannot be stored; store int_repr() and the scales");
  }
  if (tensor.layout() != at::kStrided || tensor.is_nested()) {
    fail(ErrorKind::misuse,
         "sparse, nested and other tensors that are not dense cannot be stored; store to_dense(), "
         "or the indices and values");
  }
  if (tensor.is_meta()) fail(ErrorKind::misuse, "a tensor on the meta device has no bytes");
}

}  // namespace

LocalTensor local_tensor(const at::Tensor& tensor) {
  require_dense(tensor);
  const DType dtype = dtype_of(tensor.scalar_type());
  if (!tensor.is_cpu() || tensor.is_conj() || tensor.is_neg()) {
    return {dtype, tensor.sizes().vec(), std::make_shared<CopiedPiece>(tensor.variable_data())};
  }
  return host_tensor(tensor.data_ptr(), dtype, tensor.sizes().vec(), tensor.strides().vec(),
                     std::make_shared<at::Storage>(tensor.storage()));
}

void detail::declare_tensor(Entries& entries, Slot slot, const at::Tensor& tensor) {
  LocalTensor local;
  try {
    local = local_tensor(tensor);
  } catch (...) {
    throw current_error({.tensor = TensorKey{entries.component(), slot.name}.text()});
  }
  entries.tensor(std::move(slot), std::move(local));
}

Component Adapter<std::map<std::string, at::Tensor>>::component(
    const std::map<std::string, at::Tensor>& tensors) {
  return [&tensors](Entries& entries) {
    for (const auto& [name, tensor] : tensors) {
      detail::declare_tensor(entries, entries.slot(name), tensor);
    }
  };
}

}  // namespace shardkeep
