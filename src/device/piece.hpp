// Pieces whose bytes lie on a device. Nothing here is collective.
#pragma once

#include "device/array.hpp"

namespace shardkeep {

/// Null unless the piece's bytes are just those on a device. Copies of such a piece can be queued.
/// `read` and `write` work on any, but wait for the device each time.
[[nodiscard]] const DeviceArray* array_of(const Piece& piece);
/// Of the result of `framework_tensor`, or null.
[[nodiscard]] Device* device_of(const Piece& piece);

/// As `piece_of_region`, but a region of an array on a device is such an array too.
[[nodiscard]] std::shared_ptr<Piece> region_of(const LocalTensor& local, const Shape& shape,
                                               std::int64_t first, const Region& region);

}  // namespace shardkeep
