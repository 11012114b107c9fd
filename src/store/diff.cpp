#include "store/diff.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/error.hpp"
#include "base/json.hpp"
#include "catalog/manifest.hpp"
#include "layout/pieces.hpp"
#include "store/stored_tensor.hpp"

namespace shardkeep {
namespace {

/// The next `bytes` of a tensor, which are whole blocks.
std::span<std::byte> read_on(BlockReader& reader, std::int64_t bytes, Buffer& memory) {
  const auto all = memory.get(bytes);
  for (auto rest = all; !rest.empty();) {
    const auto size = reader.next_bytes().size();
    reader.read_next(rest.first(size));
    rest = rest.subspan(size);
  }
  return all;
}

std::vector<double> as_doubles(std::span<std::byte> bytes, DType dtype) {
  std::vector<double> numbers(bytes.size() / element_bytes(dtype));
  cast_piece(host_tensor(bytes.data(), dtype, {std::ssize(numbers)}).bytes, dtype, DType::float64)
      ->read(0, std::as_writable_bytes(std::span(numbers)));
  return numbers;
}

struct Tally {
  std::int64_t elements = 0;
  double largest = 0;

  void add(std::span<std::byte> one, std::span<std::byte> other, DType dtype) {
    if (std::memcmp(one.data(), other.data(), one.size()) == 0) return;
    const auto size = static_cast<std::size_t>(element_bytes(dtype));
    const bool numeric = can_cast(dtype, DType::float64);
    const auto left = numeric ? as_doubles(one, dtype) : std::vector<double>();
    const auto right = numeric ? as_doubles(other, dtype) : std::vector<double>();
    for (std::size_t i = 0; i * size < one.size(); ++i) {
      if (std::memcmp(&one[i * size], &other[i * size], size) == 0) continue;
      ++elements;
      const double gap = numeric ? std::abs(left[i] - right[i]) : 0;
      if (std::isnan(gap) || gap > largest) largest = gap;
    }
  }
};

std::map<std::string, std::string> value_texts(const VersionInfo& version) {
  std::map<std::string, std::string> texts;
  for (const auto& [component, values] : version.values) {
    for (const auto& [name, value] : values) {
      if (!name.starts_with(ranks_prefix) && !name.starts_with(dealt_prefix))
        texts[TensorKey{component, name}.text()] = to_text(value);
    }
  }
  return texts;
}

void compare_values(const VersionInfo& first, const VersionInfo& second,
                    std::vector<Difference>& found) {
  auto theirs = value_texts(second);
  for (const auto& [key, text] : value_texts(first)) {
    const auto other = theirs.extract(key);
    if (other.empty()) {
      found.push_back({key, Difference::Kind::only_in_first});
    } else if (other.mapped() != text) {
      found.push_back({key, Difference::Kind::contents,
                       fmt::format("{:.60} and {:.60}", text, other.mapped())});
    }
  }
  for (const auto& [key, text] : theirs) found.push_back({key, Difference::Kind::only_in_second});
}

}  // namespace

std::vector<Difference> differences(const std::shared_ptr<BlockSource>& one_source,
                                    const std::shared_ptr<BlockSource>& other_source,
                                    const Progress& progress) {
  const BlockSource& first = *one_source;
  const BlockSource& second = *other_source;
  std::vector<Difference> found;
  std::vector<std::pair<const TensorInfo*, const TensorInfo*>> pairs;
  std::int64_t total = 0;
  for (const TensorInfo& one : first.info().tensors) {
    const TensorInfo* other = second.info().find(one.key);
    if (other == nullptr) {
      found.push_back({one.key.text(), Difference::Kind::only_in_first});
    } else if (one.dtype != other->dtype) {
      found.push_back({one.key.text(), Difference::Kind::dtype,
                       fmt::format("{} and {}", dtype_name(one.dtype), dtype_name(other->dtype))});
    } else if (one.shape != other->shape) {
      found.push_back({one.key.text(), Difference::Kind::shape,
                       fmt::format("{} and {}", shape_text(one.shape), shape_text(other->shape))});
    } else {
      pairs.emplace_back(&one, other);
      total = std::min(total + one.bytes(), std::int64_t{1} << 62);
    }
  }
  for (const TensorInfo& other : second.info().tensors) {
    if (first.info().find(other.key) == nullptr)
      found.push_back({other.key.text(), Difference::Kind::only_in_second});
  }
  compare_values(first.info(), second.info(), found);

  // Block sizes are powers of two, so the larger is a multiple of the smaller.
  const auto stride = std::max(first.info().block_bytes, second.info().block_bytes);
  std::int64_t done = 0;
  std::array<Buffer, 2> memory;
  for (const auto& [one, other] : pairs) {
    const StoredTensor one_tensor(one_source, *one);
    const StoredTensor other_tensor(other_source, *other);
    BlockReader left = one_tensor.reader_of({0, one->bytes()});
    BlockReader right = other_tensor.reader_of({0, one->bytes()});
    Tally tally;
    for (std::int64_t at = 0; at < one->bytes(); at += stride) {
      const Range range{at, std::min(at + stride, one->bytes())};
      tally.add(read_on(left, range.size(), memory[0]), read_on(right, range.size(), memory[1]),
                one->dtype);
      done += range.size();
      if (progress) progress(done, total);
    }
    if (tally.elements == 0) continue;
    std::string detail = fmt::format("{} of {} elements", tally.elements, volume(one->shape));
    if (can_cast(one->dtype, DType::float64))
      detail += fmt::format(", by up to {:.3g}", tally.largest);
    found.push_back({one->key.text(), Difference::Kind::contents, one->is_json ? "" : detail});
  }
  std::ranges::stable_sort(found, {}, &Difference::key);
  return found;
}

}  // namespace shardkeep
