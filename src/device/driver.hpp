#pragma once

#include "base/registration.hpp"
#include "device/device.hpp"

namespace shardkeep {

/// Tries once to register the memory for all devices, through whichever driver the program has
/// loaded. PyTorch's own pinned memory will not do: it is rounded up to a power of two, and cannot
/// be a slot.
[[nodiscard]] bool register_memory(Device& device, Registration& registration);

}  // namespace shardkeep
