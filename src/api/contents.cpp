#include <shardkeep/run.hpp>

#include "base/error.hpp"
#include "base/suggestion.hpp"
#include "store/stored_tensor.hpp"

namespace shardkeep {

class Contents::Impl {
 public:
  std::shared_ptr<BlockSource> source;
  std::map<TensorKey, StoredTensor> opened;
};

Contents::Contents(std::shared_ptr<BlockSource> source) : impl_(std::make_shared<Impl>()) {
  for (int tensor = 0; tensor < std::ssize(source->info().tensors); ++tensor) source->open(tensor);
  impl_->source = std::move(source);
}

const VersionInfo& Contents::info() const { return impl_->source->info(); }

void Contents::read(const TensorKey& key, std::int64_t offset_bytes,
                    std::span<std::byte> out) const {
  const TensorInfo* tensor = info().find(key);
  if (tensor == nullptr) {
    std::vector<std::string> keys;
    for (const TensorInfo& stored : info().tensors) keys.push_back(stored.key.text());
    throw Error(ErrorKind::absent, "the version has no such tensor" + suggestion(key.text(), keys),
                {.tensor = key.text()});
  }
  if (offset_bytes < 0 || offset_bytes > tensor->bytes() - std::ssize(out)) {
    throw Error(ErrorKind::misuse, "the bytes that are asked for are not all in it",
                {.tensor = key.text()});
  }
  impl_->opened.try_emplace(key, impl_->source, *tensor).first->second.read(offset_bytes, out);
}

}  // namespace shardkeep
