#include "store/stored_tensor.hpp"

#include <cstring>

#include "base/error.hpp"
#include "base/interrupt.hpp"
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
  read([&](const auto& visit) { visit({offset_bytes, offset_bytes + std::ssize(out)}); }, out);
}

void StoredTensor::read(const Runs& runs, std::span<std::byte> out) const {
  std::vector<BlockReader::Block> blocks;
  runs([&](Range run) {
    if (!blocks.empty()) run.begin = std::max(run.begin, blocks.back().bytes.end);
    if (run.empty()) return;
    std::ranges::move(BlockReader::blocks_in(*source_, index_, run, checksums_),
                      std::back_inserter(blocks));
  });
  BlockReader reader(*source_, std::move(blocks));
  std::vector<std::byte> bounce;
  Range block;
  runs([&](Range run) {
    while (!run.empty()) {
      const bool is_new = run.begin >= block.end;
      if (is_new) block = reader.next_bytes();
      const Range wanted = common_part(block, run);
      const auto place = out.first(wanted.size());
      if (is_new) fail_if_interrupted();
      if (wanted == block) {
        reader.read_next(place);
      } else {
        bounce.resize(block.size());
        if (is_new) reader.read_next(bounce);
        std::memcpy(place.data(), &bounce[wanted.begin - block.begin], place.size());
      }
      out = out.subspan(place.size());
      run.begin = wanted.end;
    }
  });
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
