// Copies what this rank contributes to a save, so that the rest can happen in the background.
#pragma once

#include <set>
#include <vector>

#include "base/buffer.hpp"
#include "device/capture.hpp"
#include "layout/save_plan.hpp"
#include "state/local_tiles.hpp"

namespace shardkeep {

/// Which bytes are copied, and where to. It follows from the plan, and is reused with it.
class Capture {
 public:
  /// Only the bytes that the plan takes from this rank are copied, so replicas share the work. If
  /// they are more than `cap_bytes`, the first rounds are left to be read from the live tensors.
  /// The `lazy` components stand still during the save, and are not copied. `layouts` must outlive
  /// it.
  Capture(std::span<const TensorLayout> layouts, std::span<const Round> plan,
          const std::set<std::string>& lazy, int rank, std::int64_t cap_bytes);

  /// Copies each of these ranges, which are sorted, to the offset beside it.
  Capture(std::span<const TensorLayout> layouts, std::span<const PlacedRange> places);

  [[nodiscard]] std::int64_t bytes() const { return bytes_; }
  /// How many rounds need the live tensors.
  [[nodiscard]] int live_rounds() const { return live_rounds_; }
  [[nodiscard]] const std::vector<int>& lazy_tensors() const { return lazy_tensors_; }

  /// Makes `tiles` give the copies, which `copy` then has to fill.
  void redirect(LocalTiles& tiles, std::span<std::byte> memory) const;

  [[nodiscard]] const TensorKey& key_of(int tensor) const;
  [[nodiscard]] bool has_unwatched() const;

  /// The copies that devices make.
  [[nodiscard]] std::vector<DeviceCapture::Copy> on_devices(const LocalTiles& tiles,
                                                            std::span<std::byte> memory) const;
  /// Overlapped capture copies the first kind at the call: buffers, values, and what is
  /// `unwatched`.
  enum class Which { urgent, others };
  /// These two are about the copies that the host makes.
  [[nodiscard]] bool has(const LocalTiles& tiles, Which which) const;
  void copy(const LocalTiles& tiles, std::span<std::byte> memory, Which which) const;

 private:
  [[nodiscard]] Which kind_of(int tensor) const;
  [[nodiscard]] bool is_for_host(const LocalTiles& tiles, const TileRange& range,
                                 Which which) const;
  [[nodiscard]] bool continues_last(const TileRange& range) const;
  void add(const TileRange& range, std::int64_t offset);

  std::span<const TensorLayout> layouts_;
  std::vector<TileRange> ranges_;
  std::vector<std::int64_t> offsets_;
  std::int64_t bytes_ = 0;
  int live_rounds_ = 0;
  std::vector<int> lazy_tensors_;
};

}  // namespace shardkeep
