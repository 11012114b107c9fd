#pragma once

#include <ATen/core/TensorBody.h>

#include <memory>

#include <shardkeep/tensor.hpp>

namespace shardkeep {

/// Bytes that only LibTorch can reach: on a device, or lazily conjugated or negated. Copies see all
/// the work that this thread has queued on its current stream so far, and none waits for later
/// work.
[[nodiscard]] std::shared_ptr<Piece> copied_piece(const at::Tensor& tensor);

}  // namespace shardkeep
