// Copies what this rank contributes to a save, so that the rest can happen in the background.
#pragma once

#include <vector>

#include "base/buffer.hpp"
#include "engine/save_plan.hpp"

namespace shardkeep {

/// Which bytes are copied, and where to. It follows from the plan, and is reused with it.
class Capture {
 public:
  /// Only the bytes that the plan takes from this rank are copied, so replicas share the work. If
  /// they are more than `cap_bytes`, the first rounds are left to be read from the live tensors.
  Capture(const SavePlan& plan, int rank, std::int64_t cap_bytes);

  [[nodiscard]] std::int64_t bytes() const { return bytes_; }
  /// How many rounds need the live tensors.
  [[nodiscard]] int live_rounds() const { return live_rounds_; }

  /// Makes `tiles` give the copies, which `copy` then has to fill.
  void redirect(LocalTiles& tiles, std::span<std::byte> memory) const;

  enum class Which { buffers, others };
  void copy(const SavePlan& plan, const LocalTiles& tiles, std::span<std::byte> memory,
            Which which) const;

 private:
  std::vector<TileRange> ranges_;
  std::vector<std::int64_t> offsets_;
  std::int64_t bytes_ = 0;
  int live_rounds_ = 0;
};

}  // namespace shardkeep
