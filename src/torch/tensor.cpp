#include <ATen/DeviceAccelerator.h>
#include <ATen/core/Tensor.h>

#include <shardkeep/torch/tensor.hpp>

#include "base/error.hpp"
#include "torch/accelerator.hpp"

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

LocalTensor describe(const at::Tensor& tensor) {
  require_dense(tensor);
  LocalTensor local = detail::framework_tensor(
      accelerator_of(tensor.device()), reinterpret_cast<std::intptr_t>(tensor.data_ptr()),
      dtype_of(tensor.scalar_type()), tensor.sizes().vec(), tensor.strides().vec(),
      (tensor.is_conj() ? 1 : 0) + (tensor.is_neg() ? 2 : 0),
      std::make_shared<at::Storage>(tensor.storage()));
  local.unwatched = tensor.is_inference();
  // The core checks a device's copy by its contents.
  if (!tensor.is_cpu()) return local;
  if (tensor.is_pinned()) {
    local.pinned_for =
        accelerator_of({at::getAccelerator().value(), at::accelerator::getDeviceIndex()});
    return local;
  }
  local.lock_memory = [tensor] { return forbid_resize(tensor.storage()); };
  if (!local.unwatched) local.revision = [tensor] { return tensor._version(); };
  return local;
}

}  // namespace

LocalTensor local_tensor(const at::Tensor& tensor) {
  LocalTensor local = describe(tensor);
  // Another thread may copy it, as for a PartitionStore.
  if (Device* device = accelerator_of(tensor.device())) device->follow_program();
  return local;
}

void detail::declare_tensor(Entries& entries, Slot slot, const at::Tensor& tensor) {
  LocalTensor local;
  try {
    local = describe(tensor);
  } catch (...) {
    throw current_error({.tensor = TensorKey{entries.component(), slot.name}.text()});
  }
  entries.tensor(std::move(slot), std::move(local));
}

Component Adapter<at::Tensor>::component(const at::Tensor& tensor) {
  return [&tensor](Entries& entries) {
    const Slot slot = entries.slot(only_entry);
    const auto rows = entries.stored_rows(slot);
    const bool is_sized = !std::holds_alternative<Placement::Replicated>(slot.placement.kind) &&
                          rows && tensor.defined() && tensor.dim() > 0 && !tensor.requires_grad();
    if (!is_sized || tensor.size(0) == *rows) return detail::declare_tensor(entries, slot, tensor);
    auto shape = tensor.sizes().vec();
    shape[0] = *rows;
    const at::Tensor room = tensor.new_empty(shape);
    detail::declare_tensor(entries, slot, room);
    entries.after_restore([&tensor, room] { tensor.set_(room); });
  };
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
