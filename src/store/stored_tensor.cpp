#include "store/stored_tensor.hpp"

#include <cstring>

#include "base/error.hpp"
#include "layout/plan.hpp"

namespace shardkeep {

StoredTensor::StoredTensor(std::shared_ptr<BlockSource> source, const TensorInfo& tensor)
    : source_(std::move(source)),
      index_(static_cast<int>(&tensor - source_->info().tensors.data())),
      bytes_(tensor.bytes()) {
  at_site(source_->site_of(index_), [&] {
    source_->open(index_);
    checksums_ = source_->checksums(index_);
  });
}

void StoredTensor::read(std::int64_t offset_bytes, std::span<std::byte> out) const {
  const auto block_bytes = source_->info().block_bytes;
  const auto end = offset_bytes + std::ssize(out);
  std::vector<std::byte> bounce;
  try {
    for (auto at = offset_bytes / block_bytes * block_bytes; at < end && !out.empty();
         at += block_bytes) {
      source_->read_ahead(index_, {offset_bytes / block_bytes * block_bytes, end}, at);
      const Range block{at, std::min(at + block_bytes, bytes_)};
      const Range wanted{std::max(block.begin, offset_bytes), std::min(block.end, end)};
      const auto place = out.subspan(wanted.begin - offset_bytes, wanted.size());
      if (wanted == block) {
        source_->read_block(index_, at, place, checksums_);
      } else {
        bounce.resize(block.size());
        source_->read_block(index_, at, bounce, checksums_);
        std::memcpy(place.data(), &bounce[wanted.begin - at], place.size());
      }
    }
  } catch (...) {
    throw current_error(source_->site_of(index_));
  }
}

void StoredTensor::check(int share, int shares) const {
  const auto block_bytes = source_->info().block_bytes;
  const auto blocks = block_count(bytes_, block_bytes);
  std::vector<std::byte> block(std::min(block_bytes, bytes_));
  for (auto i = blocks * share / shares; i < blocks * (share + 1) / shares; ++i) {
    read(i * block_bytes, std::span(block).first(std::min(block_bytes, bytes_ - i * block_bytes)));
  }
}

}  // namespace shardkeep
