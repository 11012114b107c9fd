#pragma once

#include "device/device.hpp"
#include "layout/region.hpp"

namespace shardkeep {

/// Where the row-major bytes of a piece lie on a device.
struct DeviceArray {
  Device* device = nullptr;
  std::int64_t address = 0;
  std::int64_t element_bytes = 1;
  /// These two are empty if the bytes are contiguous.
  Shape shape{};
  Shape strides{};
  std::int64_t skip_bytes = 0;  ///< With a shape: the piece starts after so many of its bytes.

  [[nodiscard]] bool is_contiguous() const { return shape.empty(); }
};

/// The array outlives it.
struct DeviceRange {
  const DeviceArray* array = nullptr;
  Range bytes{};
};

}  // namespace shardkeep
