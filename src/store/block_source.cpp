#include "store/block_source.hpp"

#include "base/error.hpp"
#include "base/hash.hpp"

namespace shardkeep {
namespace {

std::vector<ReadAhead::Wanted> ranges_of(BlockSource& source,
                                         const std::vector<BlockReader::Block>& blocks) {
  std::vector<ReadAhead::Wanted> ranges;
  ranges.reserve(blocks.size());
  for (const auto& [tensor, bytes, checksums] : blocks) {
    const auto start = source.info().tensors[tensor].offset_bytes;
    ranges.push_back({&source.open(tensor), {start + bytes.begin, start + bytes.end}});
  }
  return ranges;
}

}  // namespace

std::optional<Error> BlockSource::bridged_damage() {
  const std::scoped_lock lock(mutex_);
  return bridged_;
}

std::vector<BlockReader::Block> BlockReader::blocks_in(const BlockSource& source, int tensor,
                                                       Range range, const Checksums& checksums) {
  const auto size = source.info().block_bytes;
  const auto end = source.info().tensors[tensor].bytes();
  std::vector<Block> blocks;
  for (auto at = range.begin / size * size; at < range.end && !range.empty(); at += size)
    blocks.push_back({tensor, {at, std::min(at + size, end)}, checksums});
  return blocks;
}

BlockReader::BlockReader(BlockSource& source, std::vector<Block> blocks, std::int64_t budget_bytes)
    : source_(source),
      blocks_(std::move(blocks)),
      ahead_(ranges_of(source, blocks_), budget_bytes) {}

void BlockReader::read_next(std::span<std::byte> out) {
  const Block& block = blocks_[next_++];
  const VersionInfo& info = source_.info();
  try {
    Blob& blob = source_.open(block.tensor);
    retry_damaged(blob, [&](int attempt) {
      if (attempt > 0) blob.read(info.tensors[block.tensor].offset_bytes + block.bytes.begin, out);
      const auto found = attempt == 0 ? ahead_.read_next(out) : checksum(out);
      if (!block.checksums.empty() &&
          found != block.checksums[block.bytes.begin / info.block_bytes]) {
        fail(ErrorKind::damaged, "bytes {} to {} do not match their checksum", block.bytes.begin,
             block.bytes.end);
      }
    });
  } catch (...) {
    const Error error = current_error(source_.site_of(block.tensor));
    if (error.kind() != ErrorKind::damaged || !source_.below_) throw Error(error);
    const std::scoped_lock lock(source_.mutex_);
    BlockReader(*source_.below_, {block}).read_next(out);
    if (!source_.bridged_) source_.bridged_ = error;
  }
}

}  // namespace shardkeep
