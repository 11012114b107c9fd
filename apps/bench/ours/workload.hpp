// The tensors of a benchmark, as one rank holds them. peers.py fills its own with the same values.
#pragma once

#include <mpi.h>

#include <cstdint>
#include <functional>
#include <numeric>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include <shardkeep/shardkeep.hpp>

namespace bench {

namespace sk = shardkeep;

inline std::int64_t volume(const sk::Shape& shape) {
  return std::reduce(shape.begin(), shape.end(), std::int64_t{1}, std::multiplies{});
}

/// A float32 like a trained weight: a small magnitude, and a sign and mantissa that look random.
inline std::uint32_t weight_bits(std::uint32_t number) {
  const std::uint32_t mixed = number * 2654435761U;
  return ((mixed ^ (mixed >> 15)) * 2246822519U & 0x81FFFFFFU) | 0x3C000000U;
}

class Workload {
 public:
  struct Part {
    std::string name;
    sk::Shape shape;
    sk::Placement placement;
    /// It has `runs` runs of `length` elements, `stride` apart in the global tensor.
    std::int64_t first = 0;
    std::int64_t runs = 1;
    std::int64_t length = 0;
    std::int64_t stride = 0;
    std::vector<std::uint32_t> values{};
  };

  /// `layout` is rows, columns, flat or replicated.
  Workload(const std::vector<sk::Shape>& shapes, const std::string& layout) {
    int rank = 0;
    int ranks = 1;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    const auto cut = [&](std::int64_t size, int at) { return size * at / ranks; };
    for (const auto& shape : shapes) elements_ += volume(shape);
    std::int64_t start = 0;
    for (const auto& shape : shapes) {
      const auto size = volume(shape);
      Part part{.name = "t" + std::to_string(parts.size()),
                .shape = shape,
                .placement = {},
                .length = size};
      if (layout == "flat") {
        part.first = std::clamp<std::int64_t>(cut(elements_, rank) - start, 0, size);
        part.length =
            std::clamp<std::int64_t>(cut(elements_, rank + 1) - start, 0, size) - part.first;
        part.shape = {part.length};
        part.placement = sk::flat(shape, part.first);
      } else if (layout != "replicated") {
        const int axis = layout == "columns" && shape.size() == 2 ? 1 : 0;
        const auto inner = axis == 0 ? size / shape[0] : 1;
        part.shape[axis] = cut(shape[axis], rank + 1) - cut(shape[axis], rank);
        part.first = cut(shape[axis], rank) * inner;
        part.length = part.shape[axis] * inner;
        part.runs = axis == 0 ? 1 : shape[0];
        part.stride = shape[axis];
        part.placement = sk::split(axis);
      }
      part.values.resize(part.runs * part.length);
      parts.push_back(std::move(part));
      start += size;
    }
    fill();
    state.add("model", [this](sk::Entries& entries) {
      for (Part& part : parts) {
        entries.tensor({part.name, part.placement},
                       sk::host_tensor(part.values.data(), sk::DType::float32, part.shape));
      }
    });
  }
  Workload(const Workload&) = delete;
  Workload& operator=(const Workload&) = delete;
  ~Workload() = default;

  /// Of the whole job, with replicas counted once.
  [[nodiscard]] std::int64_t bytes() const { return 4 * elements_; }

  void fill() {
    for_each([](std::uint32_t& value, std::uint32_t right) { value = right; });
  }
  void clear() {
    for (Part& part : parts) std::ranges::fill(part.values, 0);
  }
  void check() {
    std::uint32_t wrong = 0;
    for_each([&](std::uint32_t& value, std::uint32_t right) { wrong |= value ^ right; });
    if (wrong != 0) throw std::runtime_error("the restored bytes are wrong");
  }

  std::vector<Part> parts;
  sk::State state;

 private:
  template <class Visit>
  void for_each(Visit visit) {
    for (std::size_t tensor = 0; tensor < parts.size(); ++tensor) {
      Part& part = parts[tensor];
      std::uint32_t* value = part.values.data();
      for (std::int64_t run = 0; run < part.runs; ++run) {
        const auto start =
            static_cast<std::uint32_t>(tensor * 40'000'003 + part.first + run * part.stride);
        for (std::uint32_t i = 0; i < part.length; ++i) visit(*value++, weight_bits(start + i));
      }
    }
  }

  std::int64_t elements_ = 0;
};

}  // namespace bench
