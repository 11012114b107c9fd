// What PyTorch asks of a backend: generators, hooks, and the calls on devices, streams and events.
#pragma once

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/EmptyTensor.h>
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <torch/headeronly/version.h>

#include "registration.hpp"

namespace simgpu {

/// As on a GPU, the state is a seed and an offset, which moves when a kernel is launched.
struct Generator final : c10::GeneratorImpl {
  std::array<std::uint64_t, 2> state{c10::default_rng_seed_val, 0};

  explicit Generator(c10::DeviceIndex index)
      : GeneratorImpl({simgpu::device_type, index},
                      c10::DispatchKeySet(c10::DispatchKey::PrivateUse1)) {}

  void set_current_seed(std::uint64_t seed) override { state = {seed, 0}; }
  void set_offset(std::uint64_t offset) override { state[1] = offset; }
  std::uint64_t get_offset() const override { return state[1]; }
  std::uint64_t current_seed() const override { return state[0]; }
  std::uint64_t seed() override { return state[0]; }
  void set_state(const c10::TensorImpl& bytes) override {
    std::memcpy(state.data(), bytes.data(), sizeof state);
  }
  c10::intrusive_ptr<c10::TensorImpl> get_state() const override {
    const auto bytes = at::detail::empty_cpu({sizeof state}, at::kByte);
    std::memcpy(bytes.data_ptr(), state.data(), sizeof state);
    return bytes.getIntrusivePtr();
  }
  Generator* clone_impl() const override {
    auto* twin = new Generator(device().index());
    twin->state = state;
    return twin;
  }

  at::Generator for_kernel() {
    state[1] += 4;
    return at::detail::createCPUGenerator(state[0] * 1000003 + state[1]);
  }
};

struct Hooks final : at::PrivateUse1HooksInterface {
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return true; }
  bool hasPrimaryContext(c10::DeviceIndex device) const override { return has_context(device); }
  c10::DeviceIndex deviceCount() const override { return devices; }
  c10::DeviceIndex getCurrentDevice() const override { return current_device(); }
  c10::Device getDeviceFromPtr(void* address) const override {
    return c10::Device(device_type, device_blocks.device_of(address));
  }
  bool isPinnedPtr(const void* address) const override {
    return pinned_blocks.holds(address) || registry.holds(address);
  }
  c10::Allocator* getPinnedMemoryAllocator() const override { return &pinned_allocator; }
  void resizePrivateUse1Bytes(const c10::Storage& storage, std::size_t bytes) const override {
    resize_storage(storage, bytes);
  }
  at::Generator getNewGenerator(c10::DeviceIndex device) const override {
    return at::make_generator<Generator>(device < 0 ? current_device() : device);
  }
  const at::Generator& getDefaultGenerator(c10::DeviceIndex device) const override {
    static const auto& all = *new std::array<at::Generator, devices>{
        getNewGenerator(0), getNewGenerator(1), getNewGenerator(2), getNewGenerator(3)};
    return all[device < 0 ? current_device() : device];
  }
};

inline Hooks& hooks = *new Hooks;

/// The stream that was current when the last capture began.
inline std::atomic<Queue*> capturing_queue = nullptr;

inline void set_capturing(bool on) {
  if (on) {
    synchronize(current_device());
    capturing_queue = &current_queue(current_device());
    ++captures_begun;
  }
  is_this_thread_capturing = on;
  is_any_thread_capturing = on;
}

inline bool is_capturing(const c10::Stream& stream) {
  const bool is_current = stream.id() == current_stream[index_of(stream.device())];
  return is_any_thread_capturing &&
         (&queue_of(stream) == capturing_queue || (is_this_thread_capturing && is_current));
}

struct Event {
  Mark mark;
  int captures_begun_before = 0;
};

struct Guard final : c10::impl::DeviceGuardImplInterface {
  using Device = c10::Device;
  using Stream = c10::Stream;

  static Stream stream(int device, c10::StreamId id) {
    return Stream(Stream::UNSAFE, Device(device_type, device), id);
  }
  static Mark mark_of(void* event) {
    return event == nullptr ? Mark() : static_cast<Event*>(event)->mark;
  }

  c10::DeviceType type() const override { return device_type; }
  c10::DeviceIndex deviceCount() const noexcept override { return devices; }
  Device getDevice() const override { return Device(device_type, current_device()); }
  void setDevice(Device device) const override {
    TORCH_CHECK(device.has_index() && device.index() < devices, "there is no device ", device);
    set_device(device.index());
  }
  Device exchangeDevice(Device device) const override {
    const Device old = getDevice();
    setDevice(device);
    return old;
  }
  void uncheckedSetDevice(Device device) const noexcept override {
    if (has_context(device.index())) {
      set_device(device.index());
    } else {
      deferred_device = index_of(device);
    }
  }

  Stream getStream(Device device) const override {
    return stream(index_of(device), current_stream[index_of(device)]);
  }
  Stream getDefaultStream(Device device) const override { return stream(index_of(device), 0); }
  Stream getNewStream(Device device, int) const override {
    static std::atomic<int> turn;
    return stream(index_of(device), 1 + turn++ % pool_streams);
  }
  Stream getStreamFromGlobalPool(Device device, bool) const override {
    return getNewStream(device, 0);
  }
  Stream exchangeStream(Stream next) const override {
    const int device = index_of(next.device());
    return stream(device, std::exchange(current_stream[device], next.id()));
  }
#if TORCH_VERSION_MAJOR > 2 || TORCH_VERSION_MINOR >= 12
  bool isStreamCapturing(const Stream& one) const override { return is_capturing(one); }
#endif

  void record(void** event, const Stream& on, c10::DeviceIndex, c10::EventFlag) const override {
    ++counted[events];
    if (*event == nullptr) *event = new Event;
    *static_cast<Event*>(*event) = {queue_of(on).mark(), captures_begun};
  }
  void destroyEvent(void* event, c10::DeviceIndex device) const noexcept override {
    if (event == nullptr) return;
    const int old = current_device();  // CUDA's goes there and back, and so makes both contexts.
    set_device(device);
    delete static_cast<Event*>(event);
    set_device(old);
  }
  void block(void* event, const Stream& waiter) const override {
    if (event == nullptr) return;
    if (is_capturing(waiter) &&
        static_cast<Event*>(event)->captures_begun_before < captures_begun) {
      throw_violation("a capturing stream waits for an event from before the capture");
    }
    queue_of(waiter).follow(mark_of(event));
  }

  bool queryEvent(void* event) const override {
    check_query();
    return mark_of(event).is_passed();
  }
  bool queryStream(const Stream& one) const override {
    check_query();
    return queue_of(one).mark().is_passed();
  }
  void synchronizeEvent(void* event) const override {
    if (event != nullptr) wait_on_host(mark_of(event));
  }
  void synchronizeStream(const Stream& one) const override { wait_on_host(queue_of(one).mark()); }
  void synchronizeDevice(c10::DeviceIndex device) const override {
    synchronize(device < 0 ? current_device() : device);
  }
  void recordDataPtrOnStream(const c10::DataPtr& data, const Stream& one) const override {
    device_blocks.note_use(data.get(), queue_of(one));
  }
};

}  // namespace simgpu
