#include "torch/accelerator.hpp"

#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/sum.h>
#include <c10/core/DeviceGuard.h>
#include <c10/core/Event.h>
#include <c10/core/InferenceMode.h>
#include <c10/core/StreamGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <array>
#include <bit>
#include <map>
#include <optional>
#include <unordered_map>

namespace shardkeep {
namespace {

/// LibTorch's guards go back to a device that has no context without making one.
class TorchDevice final : public Device {
 public:
  explicit TorchDevice(c10::Device device)
      : Device(device.index()), device_(device), backend_(device.type()) {}

  void run(Lane lane, std::span<const DeviceOp> ops) override {
    on_device([&] {
      const c10::InferenceMode no_autograd;
      const c10::StreamGuard guard(stream_of(lane));
      for (const DeviceOp& op : ops) {
        at::Tensor to = tensor_of(op.to);
        if (op.kind == DeviceOp::Kind::copy) {
          to.copy_(tensor_of(op.from), /*non_blocking=*/true);
        } else {
          at::sum_out(to, tensor_of(op.from), 0, /*keepdim=*/false, to.scalar_type());
        }
      }
    });
  }

  Allocation allocate(Lane lane, std::int64_t bytes) override {
    return on_device([&] {
      const c10::StreamGuard guard(stream_of(lane));
      return allocation_of(at::empty({bytes}, at::device(device_).dtype(at::kByte)));
    });
  }
  Allocation allocate_pinned(std::int64_t bytes) override {
    return on_device([&] {
      return allocation_of(at::empty({bytes}, at::dtype(at::kByte).pinned_memory(true)));
    });
  }

  void record(int event, Lane lane) override {
    on_device([&] { event_of(event).record(stream_of(lane)); });
  }
  void hold(Lane lane, int event) override {
    on_device([&] { event_of(event).block(stream_of(lane)); });
  }
  bool has_passed(int event) override {
    return on_device([&] { return event_of(event).query(); });
  }
  void wait(int event) override {
    on_device([&] { event_of(event).synchronize(); });
  }

  void in_context(const std::function<void()>& work) override {
    on_device([&] {
      (void)stream_of(Lane::side).query();  // A thread gets its context with such a first call.
      work();
    });
  }
  void warn(const std::string& text) override { TORCH_WARN(text); }

 private:
  static Allocation allocation_of(const at::Tensor& bytes) {
    return {reinterpret_cast<std::intptr_t>(bytes.data_ptr()), std::make_shared<at::Tensor>(bytes)};
  }

  template <class Work>
  std::invoke_result_t<Work> on_device(const Work& work) const try {
    const c10::DeviceGuard guard(device_);
    return work();
  } catch (const c10::Error& error) {
    throw failure(error.what_without_backtrace());
  }

  /// The pool hands its streams out in turn, to the program too, so each further one could put our
  /// copies behind the program's work.
  [[nodiscard]] c10::Stream stream_of(Lane lane) {
    if (lane == Lane::program) return backend_.getStream(device_);
    const std::scoped_lock lock(mutex_);
    if (!side_) side_ = backend_.getStreamFromGlobalPool(device_);
    return *side_;
  }

  [[nodiscard]] at::Tensor tensor_of(const MemoryView& view) const {
    constexpr std::array words{at::kByte, at::kShort, at::kInt, at::kLong};
    const auto type = words.at(std::countr_zero(static_cast<unsigned>(view.word_bytes)));
    const c10::Device device = view.on_host ? c10::Device(at::kCPU) : device_;
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    return at::for_blob(reinterpret_cast<void*>(view.address), view.shape)
        .strides(view.strides)
        .options(at::device(device).dtype(type))
        .target_device(device)
        .make_tensor();
  }

  c10::Event& event_of(int number) {
    const std::scoped_lock lock(mutex_);
    return events_.try_emplace(number, device_.type()).first->second;
  }

  c10::Device device_;
  c10::impl::VirtualGuardImpl backend_;
  std::mutex mutex_;                 // Guards what follows, but not the events themselves.
  std::optional<c10::Stream> side_;  // Making it makes a context.
  std::map<int, c10::Event> events_;
};

}  // namespace

Device* accelerator_of(c10::Device device) {
  if (device.is_cpu()) return nullptr;
  static std::mutex mutex;
  // They are never destroyed, since the driver may end before them.
  static auto& all = *new std::unordered_map<c10::Device, TorchDevice>;
  const std::scoped_lock lock(mutex);
  return &all.try_emplace(device, device).first->second;
}

}  // namespace shardkeep
