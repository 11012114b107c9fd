#include "store/stored_tensor.hpp"

#include <cstring>

#include "base/error.hpp"
#include "layout/plan.hpp"

namespace shardkeep {

StoredTensor::StoredTensor(std::shared_ptr<BlockSource> source, const TensorInfo& tensor)
    : source_(std::move(source)),
      index_(static_cast<int>(&tensor - source_->info().tensors.data())) {
  at_site(source_->site_of(index_), [&] { checksums_ = source_->checksums({&index_, 1})[0]; });
}

BlockReader StoredTensor::reader_of(Range bytes) const {
  return {*source_, BlockReader::blocks_in(*source_, index_, bytes, checksums_)};
}

void StoredTensor::read(std::int64_t offset_bytes, std::span<std::byte> out) const {
  const auto end = offset_bytes + std::ssize(out);
  std::vector<std::byte> bounce;
  for (BlockReader reader = reader_of({offset_bytes, end}); !reader.done();) {
    const Range block = reader.next_bytes();
    const Range wanted = common_part(block, {offset_bytes, end});
    const auto place = out.subspan(wanted.begin - offset_bytes, wanted.size());
    if (wanted == block) {
      reader.read_next(place);
    } else {
      bounce.resize(block.size());
      reader.read_next(bounce);
      std::memcpy(place.data(), &bounce[wanted.begin - block.begin], place.size());
    }
  }
}

void StoredTensor::check(int share, int shares) const {
  const auto block_bytes = source_->info().block_bytes;
  const auto blocks = block_count(source_->info().tensors[index_].bytes(), block_bytes);
  Buffer block;
  for (BlockReader reader = reader_of(
           Range{blocks * share / shares, blocks * (share + 1) / shares}.times(block_bytes));
       !reader.done();) {
    reader.read_next(block.get(reader.next_bytes().size()));
  }
}

}  // namespace shardkeep
