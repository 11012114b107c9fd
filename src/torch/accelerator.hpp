#pragma once

#include <c10/core/Device.h>

#include "device/device.hpp"

namespace shardkeep {

/// Null for the CPU.
[[nodiscard]] Device* accelerator_of(c10::Device device);

}  // namespace shardkeep
