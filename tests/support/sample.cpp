#include "support/sample.hpp"

#include <algorithm>
#include <functional>
#include <numeric>

namespace test {
namespace {

std::int64_t volume(const sk::Shape& shape) {
  return std::reduce(shape.begin(), shape.end(), std::int64_t{1}, std::multiplies{});
}

std::vector<std::int64_t> indices_of(const sk::Shape& global, const sk::Shape& offset,
                                     const sk::Shape& shape) {
  std::vector<std::int64_t> indices{0};
  for (std::size_t axis = 0; axis < global.size(); ++axis) {
    std::vector<std::int64_t> next;
    for (const auto outer : indices) {
      for (std::int64_t i = 0; i < shape[axis]; ++i)
        next.push_back(outer * global[axis] + offset[axis] + i);
    }
    indices = std::move(next);
  }
  return indices;
}

struct Cut {
  sk::Shape offset;
  sk::Shape shape;

  /// Keeps the stretch between the fractions `from / parts` and `to / parts` of an axis.
  Cut& keep(std::size_t axis, std::int64_t from, std::int64_t to, std::int64_t parts) {
    offset[axis] += shape[axis] * from / parts;
    shape[axis] = shape[axis] * to / parts - shape[axis] * from / parts;
    return *this;
  }
};

void keep_flat_share(Part& part, std::int64_t index, std::int64_t parts) {
  const auto begin = std::ssize(part.indices) * index / parts;
  const auto end = std::ssize(part.indices) * (index + 1) / parts;
  part.placement = sk::flat(part.shape, begin, part.placement);
  part.shape = {end - begin};
  part.indices = {part.indices.begin() + begin, part.indices.begin() + end};
}

/// Three sections along the last axis, as Q, K and V are, each split over the ranks.
void place_fused(Part& part, const sk::Shape& global, int rank, int ranks) {
  const auto last = global.size() - 1;
  std::vector<sk::LocalBox> boxes;
  std::vector<std::vector<std::int64_t>> sections;
  part.shape[last] = 0;
  for (int section = 0; section < 3; ++section) {
    Cut cut{sk::Shape(global.size()), global};
    cut.keep(last, section, section + 1, 3).keep(last, rank, rank + 1, ranks);
    sk::Shape corner(global.size());
    corner[last] = part.shape[last];
    part.shape[last] += cut.shape[last];
    boxes.push_back({cut.offset, cut.shape, corner});
    sections.push_back(indices_of(global, cut.offset, cut.shape));
  }
  for (std::int64_t row = 0; row < volume({global.begin(), global.end() - 1}); ++row) {
    for (int section = 0; section < 3; ++section) {
      const auto width = boxes[section].shape[last];
      std::copy_n(sections[section].begin() + row * width, width, std::back_inserter(part.indices));
    }
  }
  part.placement = sk::boxes(global, boxes);
}

void place_by_id(Part& part, int rank, int ranks, bool shares) {
  const auto count = part.shape[0];
  const auto hash = [](std::int64_t id) { return (id + 1) * 2654435761 % 1000003; };
  std::vector<std::int64_t> ids;
  for (std::int64_t id = 0; id < count; ++id) {
    if (hash(id) % ranks == rank || (shares && id % 3 == 0 && (hash(id) + 1) % ranks == rank))
      ids.push_back(id);
  }
  std::ranges::sort(ids, {}, hash);
  const auto row = volume({part.shape.begin() + 1, part.shape.end()});
  for (const auto id : ids) {
    for (std::int64_t i = 0; i < row; ++i) part.indices.push_back(id * row + i);
  }
  part.shape[0] = std::ssize(ids);
  part.placement = {sk::Placement::RowsById{count, [ids] { return std::span(ids); }}};
}

std::vector<std::byte> expected_bytes(const Part& part, int generation, bool is_finite) {
  const auto size = sk::element_bytes(part.dtype);
  std::uint64_t seed = generation;
  for (const unsigned char letter : part.name) seed = seed * 131 + letter;
  std::vector<std::byte> bytes(part.indices.size() * size);
  std::byte* out = bytes.data();
  for (const auto index : part.indices) {
    for (std::int64_t i = 0; i < size; ++i) {
      const std::uint64_t mixed = (seed * 1'000'003 + index * size + i) * 0x9E3779B97F4A7C15;
      *out++ = static_cast<std::byte>(mixed >> (part.dtype == sk::DType::boolean ? 63 : 56));
    }
  }
  if (is_finite && part.dtype >= sk::DType::float16 && part.dtype <= sk::DType::float8_e8m0fnu) {
    // No exponent is all ones, and no byte is the NaN of an fnuz type.
    for (std::byte& one : bytes) one = (one & std::byte{0xbf}) | std::byte{1};
  }
  return bytes;
}

}  // namespace

Sample& Sample::add(const std::string& name, const sk::Shape& shape, Layout layout,
                    sk::DType dtype) {
  const int rank = rank_in(comm_);
  const int ranks = size_of(comm_);
  if (layout == Layout::one_rank && static_cast<int>(name.size()) % ranks != rank) return *this;
  if (shape.size() < 2 && layout == Layout::mesh) layout = Layout::rows;
  if (shape.empty()) layout = layout == Layout::flat_rows ? Layout::flat : layout;
  if (shape.empty() && layout != Layout::flat) layout = Layout::replicated;

  Part part{name, dtype, shape, {}, {}, {}};
  Cut cut{sk::Shape(shape.size()), shape};
  const int pair = ranks % 2 == 0 ? 2 : 1;
  if (layout == Layout::rows) {
    cut.keep(0, rank, rank + 1, ranks);
    part.placement = sk::split(0);
  } else if (layout == Layout::columns) {
    cut.keep(shape.size() - 1, rank, rank + 1, ranks);
    part.placement = sk::split(-1, comm_);
  } else if (layout == Layout::uneven) {  // Rank r has r shares, so rank 0 has nothing.
    if (ranks > 1)
      cut.keep(0, rank * (rank - 1) / 2, rank * (rank + 1) / 2, ranks * (ranks - 1) / 2);
    part.placement = sk::split(0);
  } else if (layout == Layout::mesh) {
    cut.keep(0, rank / pair, rank / pair + 1, ranks / pair)
        .keep(1, rank % pair, rank % pair + 1, pair);
    part.placement = sk::boxes(shape, {{.offset = cut.offset}});
  } else if (layout == Layout::nodes) {
    cut.keep(0, rank / pair, rank / pair + 1, ranks / pair)
        .keep(shape.size() - 1, rank % pair, rank % pair + 1, pair);
    for (std::size_t axis = 0; axis < shape.size(); ++axis)
      cut.shape[axis] = std::min(cut.shape[axis] + 1, shape[axis] - cut.offset[axis]);
    part.placement = sk::boxes(shape, {{.offset = cut.offset}});
  } else if (layout == Layout::flat_rows) {  // Tensor parallel pairs, with ZeRO across them.
    cut.keep(shape.size() - 1, rank % pair, rank % pair + 1, pair);
    part.placement = sk::boxes(shape, {{.offset = cut.offset}});
  }
  if (layout == Layout::fused) {
    place_fused(part, shape, rank, ranks);
  } else if (layout == Layout::by_id || layout == Layout::shared_ids) {
    place_by_id(part, rank, ranks, layout == Layout::shared_ids);
  } else {
    part.shape = cut.shape;
    part.indices = indices_of(shape, cut.offset, cut.shape);
  }
  if (layout == Layout::flat) keep_flat_share(part, rank, ranks);
  if (layout == Layout::flat_rows) keep_flat_share(part, rank / pair, ranks / pair);
  part.bytes.resize(part.indices.size() * sk::element_bytes(dtype));
  parts.push_back(std::move(part));
  return *this;
}

Sample& Sample::add_assorted(Layout layout) {
  return add("matrix", {37, 53}, layout)
      .add("wide", {3, 700}, layout, sk::DType::bfloat16)
      .add("cube", {5, 7, 9}, layout, sk::DType::complex128)
      .add("vector", {1001}, layout, sk::DType::uint8)
      .add("short", {2, 1}, layout, sk::DType::int64)
      .add("scalar", {}, layout, sk::DType::float64)
      .add("nothing", {0, 4}, layout);
}

Sample& Sample::fill(int generation) {
  for (Part& part : parts)
    std::ranges::copy(expected_bytes(part, generation, is_finite), part.bytes.begin());
  return *this;
}

bool Sample::holds(int generation) const {
  return std::ranges::all_of(parts, [&](const Part& part) {
    return part.bytes == expected_bytes(part, generation, is_finite);
  });
}

sk::Component Sample::component() {
  return [this](sk::Entries& entries) {
    for (Part& part : parts) {
      sk::Slot slot = entries.slot(part.name);
      slot.placement = part.placement;
      entries.tensor(slot, sk::host_tensor(part.bytes.data(), part.dtype, part.shape));
    }
  };
}

sk::State Sample::state() {
  sk::State state;
  state.add("model", component());
  return state;
}

int rank_in(MPI_Comm comm) {
  int rank = 0;
  MPI_Comm_rank(comm, &rank);
  return rank;
}

int size_of(MPI_Comm comm) {
  int size = 0;
  MPI_Comm_size(comm, &size);
  return size;
}

sk::Options small_options() {
  return {.transfer = {.budget_bytes = 8192, .block_bytes = 256}, .log = {sk::LogLevel::error}};
}

sk::ReaderOptions small_reader() { return {small_options().transfer, small_options().log}; }

}  // namespace test
