#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "store/block_source.hpp"

namespace shardkeep {

/// One tensor of a source, of which any range can be read and is checked. Any thread may use it.
class StoredTensor {
 public:
  /// `tensor` is an element of the source's `info().tensors`.
  StoredTensor(std::shared_ptr<BlockSource> source, const TensorInfo& tensor);

  void read(std::int64_t offset_bytes, std::span<std::byte> out) const;
  /// `runs(visit)` calls `visit` for ranges of bytes, which rise and do not overlap. It is called
  /// twice. Their bytes fill `out`.
  using Runs = std::function<void(const std::function<void(Range)>& visit)>;
  void read(const Runs& runs, std::span<std::byte> out) const;
  /// Reads the blocks that have some of these bytes. This must outlive it.
  [[nodiscard]] BlockReader reader_of(Range bytes) const;
  /// Reads one of `shares` equal parts.
  void check(int share, int shares) const;

 private:
  std::shared_ptr<BlockSource> source_;
  int index_;
  Checksums checksums_;
};

}  // namespace shardkeep
