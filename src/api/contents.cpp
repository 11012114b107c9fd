#include <shardkeep/run.hpp>

#include "base/error.hpp"
#include "base/suggestion.hpp"
#include "catalog/model_files.hpp"
#include "store/folder/folder_source.hpp"
#include "store/stored_tensor.hpp"

namespace shardkeep {
namespace {

bool lies_within(const Slice& slice, std::int64_t size) {
  if (slice.start < 0 || slice.count < 0 || slice.step < 1) return false;
  return slice.count == 0 ||
         (slice.start < size && slice.count - 1 <= (size - 1 - slice.start) / slice.step);
}

/// Visits the bytes that the slices pick of `part`, a row-major array of this shape. No slice is
/// empty.
void visit_runs(Range part, std::span<const std::int64_t> shape, std::span<const Slice> slices,
                const std::function<void(Range)>& visit) {
  if (shape.empty()) return visit(part);
  const auto [start, count, step] = slices[0];
  const std::int64_t row_bytes = part.size() / shape[0];
  const auto rows = [&](std::int64_t first, std::int64_t number) {
    return Range{part.begin + first * row_bytes, part.begin + (first + number) * row_bytes};
  };
  if (step == 1 && std::ranges::equal(shape.subspan(1), slices.subspan(1), {}, {}, &Slice::count))
    return visit(rows(start, count));
  for (std::int64_t i = 0; i < count; ++i)
    visit_runs(rows(start + i * step, 1), shape.subspan(1), slices.subspan(1), visit);
}

}  // namespace

class Contents::Impl {
 public:
  [[nodiscard]] const TensorInfo& find(const TensorKey& key) const {
    const VersionInfo& info = source->info();
    if (const TensorInfo* tensor = info.find(key)) return *tensor;
    std::vector<std::string> keys;
    keys.reserve(info.tensors.size());
    for (const TensorInfo& stored : info.tensors) keys.push_back(stored.key.text());
    throw Error(ErrorKind::absent, "the version has no such tensor" + suggestion(key.text(), keys),
                {.tensor = key.text()});
  }

  [[nodiscard]] const StoredTensor& open(const TensorInfo& tensor) {
    const std::scoped_lock lock(mutex);
    return opened.try_emplace(tensor.key, source, tensor).first->second;
  }

  std::shared_ptr<BlockSource> source;
  std::mutex mutex;  // Guards `opened`.
  std::map<TensorKey, StoredTensor> opened;
};

Contents::Contents(std::shared_ptr<BlockSource> source) : impl_(std::make_shared<Impl>()) {
  for (int tensor = 0; tensor < std::ssize(source->info().tensors); ++tensor) source->open(tensor);
  impl_->source = std::move(source);
}

const VersionInfo& Contents::info() const { return impl_->source->info(); }

std::map<std::string, std::string> Contents::model_files(const std::string& component) const {
  const auto* folder = dynamic_cast<const FolderSource*>(impl_->source.get());
  return folder == nullptr ? FolderFiles() : read_model_files(folder->version())[component];
}

void Contents::read(const TensorKey& key, std::int64_t offset_bytes,
                    std::span<std::byte> out) const {
  const TensorInfo& tensor = impl_->find(key);
  if (offset_bytes < 0 || offset_bytes > tensor.bytes() - std::ssize(out)) {
    throw Error(ErrorKind::misuse, "the bytes that are asked for are not all in it",
                {.tensor = key.text()});
  }
  impl_->open(tensor).read(offset_bytes, out);
}

void Contents::read_slices(const TensorKey& key, std::span<const Slice> slices,
                           std::span<std::byte> out) const {
  const TensorInfo& tensor = impl_->find(key);
  if (!std::ranges::equal(slices, tensor.shape, lies_within)) {
    throw Error(ErrorKind::misuse, "each axis needs one slice, which lies inside it",
                {.tensor = key.text()});
  }
  std::int64_t bytes = element_bytes(tensor.dtype);
  for (const Slice& slice : slices) bytes *= slice.count;
  if (bytes != std::ssize(out)) {
    throw Error(
        ErrorKind::misuse,
        fmt::format("the slices have {} bytes, and there is room for {}", bytes, out.size()),
        {.tensor = key.text()});
  }
  if (out.empty()) return;
  impl_->open(tensor).read(
      [&](const auto& visit) { visit_runs({0, tensor.bytes()}, tensor.shape, slices, visit); },
      out);
}

}  // namespace shardkeep
