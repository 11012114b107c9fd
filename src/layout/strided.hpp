#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>

#include "layout/region.hpp"

namespace shardkeep {

/// Copies the first and the last `Size` of `bytes`, which may overlap.
template <std::size_t Size>
[[gnu::always_inline]] inline void copy_ends(std::byte* to, const std::byte* from,
                                             std::int64_t bytes) {
  std::memcpy(to, from, Size);
  std::memcpy(to + bytes - Size, from + bytes - Size, Size);
}

/// Runs are often a few elements, for which a call of `memcpy` would take most of the time.
[[gnu::always_inline]] inline void copy_run(std::byte* to, const std::byte* from,
                                            std::int64_t bytes) {
  if (bytes < 4 || bytes > 32) {
    std::memcpy(to, from, bytes);
  } else if (bytes >= 16) {
    copy_ends<16>(to, from, bytes);
  } else if (bytes >= 8) {
    copy_ends<8>(to, from, bytes);
  } else {
    copy_ends<4>(to, from, bytes);
  }
}

/// Maps the row-major bytes of an array to the places where they lie, in runs as long as can be.
class Strided {
 public:
  /// `strides` and `origin` count elements.
  Strided(const Shape& shape, const Shape& strides, std::int64_t origin, std::int64_t element_bytes)
      : origin_(origin * element_bytes), run_(element_bytes) {
    for (auto axis = shape.size(); axis-- > 0;) {
      if (shape[axis] == 1) continue;
      const auto stride = strides[axis] * element_bytes;
      if (axes_.empty() && stride == run_) {
        run_ *= shape[axis];
      } else {
        axes_.push_back({shape[axis], stride});
      }
    }
  }

  /// A box within a contiguous tensor.
  Strided(const Shape& shape, const Box& box, std::int64_t element_bytes)
      : Strided(box.shape, row_major_strides(shape), global_index(shape, {box, {}}, 0),
                element_bytes) {}

  [[nodiscard]] bool contiguous() const { return axes_.empty(); }
  [[nodiscard]] std::int64_t origin_bytes() const { return origin_; }

  /// Calls `visit(place, done, bytes)` for each run in `range`, where `done` counts from its start.
  template <class Visit>
  void for_each_run(Range range, Visit visit) const {
    if (range.empty()) return;
    std::array<std::int64_t, max_dimensions> position{};
    std::int64_t place = origin_;
    std::int64_t rest = range.begin / run_;
    for (std::size_t i = 0; i < axes_.size(); ++i) {
      position[i] = rest % axes_[i].size;
      rest /= axes_[i].size;
      place += position[i] * axes_[i].stride;
    }
    for (std::int64_t done = 0, skip = range.begin % run_; done < range.size(); skip = 0) {
      const auto bytes = std::min(run_ - skip, range.size() - done);
      visit(place + skip, done, bytes);
      done += bytes;
      for (std::size_t i = 0; i < axes_.size(); ++i) {
        place += axes_[i].stride;
        if (++position[i] < axes_[i].size) break;
        place -= axes_[i].size * axes_[i].stride;
        position[i] = 0;
      }
    }
  }

 private:
  struct Axis {
    std::int64_t size;
    std::int64_t stride;
  };

  std::int64_t origin_;
  std::int64_t run_;
  std::vector<Axis> axes_;  // Innermost first.
};

}  // namespace shardkeep
