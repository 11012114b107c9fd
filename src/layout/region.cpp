#include "layout/region.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <functional>
#include <numeric>

namespace shardkeep {
namespace {

/// How many elements of `box` come before the tensor's element number `index`.
std::int64_t count_before(const Shape& shape, const Box& box, std::int64_t index) {
  std::int64_t count = 0;
  std::int64_t inner = 1;
  for (auto axis = shape.size(); axis-- > 0;) {
    const auto position = index % shape[axis] - box.offset[axis];
    index /= shape[axis];
    if (position < 0) {
      count = 0;
    } else if (position >= box.shape[axis]) {
      count = box.shape[axis] * inner;
    } else {
      count += position * inner;
    }
    inner *= box.shape[axis];
  }
  return index > 0 ? inner : count;
}

bool overlap(const Box& first, const Box& second) {
  for (std::size_t axis = 0; axis < first.shape.size(); ++axis) {
    if (first.offset[axis] >= second.offset[axis] + second.shape[axis] ||
        second.offset[axis] >= first.offset[axis] + first.shape[axis]) {
      return false;
    }
  }
  return true;
}

}  // namespace

std::int64_t volume(const Shape& shape) {
  return std::reduce(shape.begin(), shape.end(), std::int64_t{1}, std::multiplies{});
}

std::optional<std::string> shape_problem(const Shape& shape, DType dtype) {
  if (shape.size() > max_dimensions) {
    return fmt::format("{} dimensions are above the limit of {}", shape.size(), max_dimensions);
  }
  std::int64_t bytes = element_bytes(dtype);
  for (const auto size : shape) {
    if (size < 0) return fmt::format("the shape {} has a negative size", shape_text(shape));
    if (size > max_tensor_bytes / bytes) {
      return fmt::format("the shape {} is above the limit of 2^56 bytes", shape_text(shape));
    }
    bytes *= std::max<std::int64_t>(size, 1);
  }
  return std::nullopt;
}

std::string shape_text(const Shape& shape) { return fmt::format("[{}]", fmt::join(shape, ", ")); }

Shape row_major_strides(const Shape& shape) {
  Shape strides(shape.size());
  std::exclusive_scan(shape.rbegin(), shape.rend(), strides.rbegin(), std::int64_t{1},
                      std::multiplies{});
  return strides;
}

Box whole_box(const Shape& shape) { return {Shape(shape.size(), 0), shape}; }

Region all_of(Box box) {
  const auto size = volume(box.shape);
  return {std::move(box), {0, size}};
}

bool fits(const Box& box, const Shape& shape) {
  if (box.offset.size() != shape.size() || box.shape.size() != shape.size()) return false;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (box.offset[axis] < 0 || box.shape[axis] < 0 ||
        box.offset[axis] > shape[axis] - box.shape[axis]) {
      return false;
    }
  }
  return true;
}

std::int64_t global_index(const Shape& shape, const Region& region, std::int64_t local) {
  std::int64_t rest = region.elements.begin + local;
  std::int64_t index = 0;
  std::int64_t stride = 1;
  for (auto axis = shape.size(); axis-- > 0;) {
    index += (region.box.offset[axis] + rest % region.box.shape[axis]) * stride;
    rest /= region.box.shape[axis];
    stride *= shape[axis];
  }
  return index;
}

Range local_range(const Shape& shape, const Region& region, Range global) {
  const auto local = [&](std::int64_t index) {
    const auto [begin, end] = region.elements;
    return std::clamp(count_before(shape, region.box, index), begin, end) - begin;
  };
  return {local(global.begin), local(global.end)};
}

Range bounds(const Shape& shape, const Region& region) {
  return {global_index(shape, region, 0), global_index(shape, region, region.size() - 1) + 1};
}

Region canonical(const Shape& shape, Region region) {
  const Range range = bounds(shape, region);
  if (range.size() != region.size()) return region;
  return {whole_box(shape), range};
}

std::optional<Range> whole_rows(const Shape& shape, const Region& region) {
  if (shape.empty()) return std::nullopt;
  const auto row = volume(shape) / shape[0];
  const Range range = bounds(shape, region);
  if (range.size() != region.size() || range.begin % row != 0 || range.end % row != 0)
    return std::nullopt;
  return Range{range.begin / row, range.end / row};
}

std::vector<Box> boxes_of(const Region& region) {
  const Box& box = region.box;
  if (box.shape.empty()) return {box};
  const Shape strides = row_major_strides(box.shape);
  std::vector<Box> boxes;
  for (auto at = region.elements.begin; at < region.elements.end;) {
    // Take whole slabs along the outermost axis that `at` is aligned to and has room for.
    const auto left = region.elements.end - at;
    std::size_t axis = 0;
    while (at % strides[axis] != 0 || strides[axis] > left) ++axis;
    Box part = box;
    for (std::size_t outer = 0; outer <= axis; ++outer) {
      const auto position = at / strides[outer] % box.shape[outer];
      part.offset[outer] += position;
      part.shape[outer] =
          outer < axis ? 1 : std::min(left / strides[axis], box.shape[axis] - position);
    }
    at += part.shape[axis] * strides[axis];
    boxes.push_back(std::move(part));
  }
  return boxes;
}

bool overlap(const Shape& shape, const Region& first, const Region& second) {
  if (!overlap(first.box, second.box)) return false;
  if (local_range(shape, first, bounds(shape, second)).empty()) return false;
  const auto others = boxes_of(second);
  return std::ranges::any_of(boxes_of(first), [&](const Box& box) {
    return std::ranges::any_of(others, [&](const Box& other) { return overlap(box, other); });
  });
}

std::string region_text(const Region& region) {
  const auto boxes = boxes_of(region);
  if (boxes.size() == 1) {
    return fmt::format("the box {} at {}", shape_text(boxes[0].shape), shape_text(boxes[0].offset));
  }
  return fmt::format("elements [{}, {}) of the box {} at {}", region.elements.begin,
                     region.elements.end, shape_text(region.box.shape),
                     shape_text(region.box.offset));
}

}  // namespace shardkeep
