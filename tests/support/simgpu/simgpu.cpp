// Registers the simulated accelerator with PyTorch, and exports its controls. This is the only
// translation unit, since each would spend its time on PyTorch's headers.
#include "simgpu.hpp"

#include <torch/library.h>

#include "kernels.hpp"

namespace simgpu {
namespace {

C10_REGISTER_GUARD_IMPL(PrivateUse1, Guard);

[[maybe_unused]] const bool is_registered = [] {
  c10::register_privateuse1_backend("sim");
  c10::SetAllocator(device_type, &device_allocator);
  at::RegisterPrivateUse1HooksInterface(&hooks);
  return true;
}();

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  m.impl("empty.memory_format", empty);
  m.impl("empty_strided", empty_strided);
  m.impl("resize_", resize);
  m.impl("copy_", copy);
  m.impl("record_stream", record_stream);
}

TORCH_LIBRARY_IMPL(_, PrivateUse1, m) {
  m.fallback(torch::CppFunction::makeFromBoxedFunction<run_operator>());
}

TORCH_LIBRARY_IMPL(_, AutocastPrivateUse1, m) { m.fallback(torch::CppFunction::makeFallthrough()); }

}  // namespace
}  // namespace simgpu

using namespace simgpu;

std::int64_t sim_count(Count which) { return counted[which]; }
void sim_reset_peak() { counted[peak_device_bytes] = counted[device_bytes].load(); }
void sim_set_link(double bytes_per_second) { link_bytes_per_second = bytes_per_second; }

void sim_keep_busy(double seconds) {
  Queue& queue = current_queue(current_device());
  const Seconds time(seconds);
  // Real kernels end at times that the model does not know, and only a real sleep follows them.
  if (!is_time_only()) queue.give({}, [time] { std::this_thread::sleep_for(time); });
  queue.give(time);
}

void sim_set_capturing(bool on) { set_capturing(on); }
bool sim_is_capturing() { return is_this_thread_capturing; }
void sim_fail_device() { has_failed = true; }
void sim_refuse_registration(bool on) { registry.refuse(on); }

int cuMemHostRegister_v2(void* address, std::size_t bytes, unsigned) {
  return registry.add(static_cast<char*>(address), bytes);
}
int cuMemHostUnregister(void* address) { return registry.remove(static_cast<char*>(address)); }

void sim_make_context() { make_context(current_device()); }
void sim_drain(int device) { drain(current_queue(device)); }
void* sim_backing(void* address) { return backing(address); }
std::uint64_t* sim_generator(int device) {
  return hooks.getDefaultGenerator(device).get<Generator>()->state.data();
}

// library.py looks for this text in the file, since loading the wrong library cannot be undone.
const char* sim_built_for() { return "simgpu for PyTorch " TORCH_VERSION; }
