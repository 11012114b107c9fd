// The geometry of tensors. Indices count elements, in row-major order.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include <shardkeep/tensor.hpp>

namespace shardkeep {

/// HDF5's own limit.
inline constexpr std::size_t max_dimensions = 32;
inline constexpr std::int64_t max_tensor_bytes = std::int64_t{1} << 56;

struct Range {
  std::int64_t begin = 0;
  std::int64_t end = 0;

  [[nodiscard]] std::int64_t size() const { return end - begin; }
  [[nodiscard]] bool empty() const { return end <= begin; }
  [[nodiscard]] Range times(std::int64_t factor) const { return {begin * factor, end * factor}; }
  auto operator<=>(const Range&) const = default;
  static auto fields(auto& self) { return std::tie(self.begin, self.end); }
};

/// Its size is negative if there is a gap between them.
[[nodiscard]] inline Range common_part(Range one, Range other) {
  return {std::max(one.begin, other.begin), std::min(one.end, other.end)};
}

/// Where part number `index` starts, if `total` is cut into parts whose sizes differ by at most 1.
[[nodiscard]] inline std::int64_t even_start(std::int64_t total, std::int64_t parts,
                                             std::int64_t index) {
  return total / parts * index + std::min(index, total % parts);
}

struct Box {
  Shape offset;
  Shape shape;

  auto operator<=>(const Box&) const = default;
  static auto fields(auto& self) { return std::tie(self.offset, self.shape); }
};

/// A run of the elements of one box. Every placement comes down to these.
///
/// A region's own order of elements agrees with the tensor's. So what it shares with any range of
/// the tensor, such as a block, is one range of its own elements, which can be sent unpacked.
struct Region {
  Box box;
  Range elements;

  [[nodiscard]] std::int64_t size() const { return elements.size(); }
  auto operator<=>(const Region&) const = default;
  static auto fields(auto& self) { return std::tie(self.box, self.elements); }
};

[[nodiscard]] std::int64_t volume(const Shape& shape);
/// Why a tensor cannot have this shape, if it cannot.
[[nodiscard]] std::optional<std::string> shape_problem(const Shape& shape, DType dtype);
[[nodiscard]] std::string shape_text(const Shape& shape);
[[nodiscard]] Shape row_major_strides(const Shape& shape);

[[nodiscard]] Box whole_box(const Shape& shape);
[[nodiscard]] Region all_of(Box box);
[[nodiscard]] bool fits(const Box& box, const Shape& shape);

/// The tensor's index of the region's element number `local`.
[[nodiscard]] std::int64_t global_index(const Shape& shape, const Region& region,
                                        std::int64_t local);
/// The region's own elements that lie in the range `global` of the tensor.
[[nodiscard]] Range local_range(const Shape& shape, const Region& region, Range global);
/// The smallest range of the tensor that holds a region that is not empty.
[[nodiscard]] Range bounds(const Shape& shape, const Region& region);

/// Spells a region that is contiguous in the tensor as a range of the whole, so that the same
/// elements compare equal however they were described.
[[nodiscard]] Region canonical(const Shape& shape, Region region);

/// Its rows, if it is nothing but a range of whole ones.
[[nodiscard]] std::optional<Range> whole_rows(const Shape& shape, const Region& region);

/// At most two boxes a dimension that make up the region, in order.
[[nodiscard]] std::vector<Box> boxes_of(const Region& region);
[[nodiscard]] bool overlap(const Shape& shape, const Region& first, const Region& second);
[[nodiscard]] std::string region_text(const Region& region);

}  // namespace shardkeep
