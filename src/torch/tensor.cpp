#include <ATen/core/Tensor.h>

#include <numeric>

#include <shardkeep/torch/tensor.hpp>

#include "base/error.hpp"
#include "torch/device_piece.hpp"

namespace shardkeep {
namespace {

DType dtype_of(at::ScalarType type) {
  if (type == at::ScalarType::BComplex32) return DType::bcomplex32;
  if (const auto dtype = dtype_named(c10::getDtypeNames(type).first)) return *dtype;
  fail(ErrorKind::misuse, "tensors of type {} cannot be stored", c10::toString(type));
}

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
  if (tensor.numel() > 0 && tensor.storage().nbytes() == 0)
    fail(ErrorKind::misuse, "its storage has been freed");
}

/// The Piece holds the storage, but a resize would still free its bytes.
std::shared_ptr<void> forbid_resize(const at::Storage& storage) {
  if (!storage.resizable()) return nullptr;
  storage.unsafeGetStorageImpl()->set_resizable(false);
  return {nullptr, [storage](void*) { storage.unsafeGetStorageImpl()->set_resizable(true); }};
}

/// The sum of its bytes as integers, which is computed where they are.
at::Tensor fingerprint_of(const at::Tensor& tensor) {
  const at::Tensor bytes =
      tensor.detach().resolve_conj().resolve_neg().contiguous().view(-1).view(at::kByte);
  const bool are_words = std::gcd(bytes.numel(), bytes.storage_offset()) % 8 == 0;
  return (are_words ? bytes.view(at::kLong) : bytes).sum();
}

}  // namespace

LocalTensor local_tensor(const at::Tensor& tensor) {
  require_dense(tensor);
  const DType dtype = dtype_of(tensor.scalar_type());
  LocalTensor local =
      !tensor.is_cpu() || tensor.is_conj() || tensor.is_neg()
          ? LocalTensor{dtype, tensor.sizes().vec(), copied_piece(tensor)}
          : host_tensor(tensor.data_ptr(), dtype, tensor.sizes().vec(), tensor.strides().vec(),
                        std::make_shared<at::Storage>(tensor.storage()));
  const c10::Device device = tensor.device();
  local.footprint = {
      .space = device.is_cpu() ? 0 : 256 * static_cast<int>(device.type()) + device.index(),
      .address = reinterpret_cast<std::intptr_t>(tensor.const_data_ptr()),
      .strides = tensor.strides().vec(),
      .element_bytes = tensor.element_size(),
      .reading = (tensor.is_conj() ? 1 : 0) + (tensor.is_neg() ? 2 : 0)};
  // The core watches host memory for writes that miss the version counter, and cannot a device's.
  const auto before = std::make_shared<at::Tensor>();
  local.lock_memory = [tensor, before] {
    if (!tensor.is_cpu() && tensor.numel() > 0) *before = fingerprint_of(tensor);
    return forbid_resize(tensor.storage());
  };
  local.unwatched = tensor.is_inference();
  if (local.unwatched) return local;
  local.revision = [tensor, before] {
    return tensor._version() +
           (before->defined() && !before->equal(fingerprint_of(tensor)) ? 1 : 0);
  };
  return local;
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
