// The controls of the simulated accelerator. A program that links it has four devices of the type
// PrivateUse1, named "sim". Any thread may call these.
#pragma once

#include <cstddef>
#include <cstdint>

namespace simgpu {

/// Totals since the process began, unless noted. `COUNTS` in __init__.py has the same order.
enum Count : int {
  host_waits,
  copies_to_host,
  copies_to_device,
  bytes_to_host,
  bytes_to_device,
  events,
  pinned_bytes,       ///< What the pinned allocator holds now.
  device_bytes,       ///< Now.
  peak_device_bytes,  ///< Since `sim_reset_peak`.
  contexts,           ///< A bit for each device that has a context.
  registered_bytes,   ///< Now.
  registrations,
  violations,  ///< Calls that CUDA forbids. Each is also described on stderr.
  number_of_counts
};

}  // namespace simgpu

#pragma GCC visibility push(default)
extern "C" {

std::int64_t sim_count(simgpu::Count which);
void sim_reset_peak();

/// Turns the time model on for a link of that rate, or off with 0. See timing.hpp.
void sim_set_link(double bytes_per_second);
/// Queues that much work on the current stream.
void sim_keep_busy(double seconds);
/// Begins or ends a graph capture on this thread. Beginning first synchronizes the current device.
void sim_set_capturing(bool on);
/// Whether this thread is capturing.
bool sim_is_capturing();
/// From now on, new work never runs on any device, and waits and queries throw.
void sim_fail_device();
void sim_refuse_registration(bool on);

/// The CUDA driver's calls, with its error codes. They need a context on the current device.
// NOLINTBEGIN(readability-identifier-naming)
int cuMemHostRegister_v2(void* address, std::size_t bytes, unsigned flags);
int cuMemHostUnregister(void* address);
// NOLINTEND(readability-identifier-naming)

/// Makes a context on the current device, as any call of the CUDA runtime does.
void sim_make_context();
/// Waits for the current stream of that device, and does not count as a wait.
void sim_drain(int device);
/// Where the host can read the bytes of a device address.
void* sim_backing(void* address);
/// The seed and the offset of the device's default generator.
std::uint64_t* sim_generator(int device);
/// The release of PyTorch that this library was compiled for.
const char* sim_built_for();
}
#pragma GCC visibility pop
