#pragma once

#include <deque>
#include <future>
#include <vector>

#include "base/storage.hpp"
#include "layout/region.hpp"

namespace shardkeep {

/// Reads a list of ranges in order. Neighbours are fetched together, on other threads and a few
/// requests ahead, unless they are cached. One thread uses it.
class ReadAhead {
 public:
  struct Wanted {
    Blob* blob = nullptr;  ///< It must outlive this.
    Range bytes;
  };

  /// It takes about `budget_bytes` at most, or else what its two largest ranges have.
  explicit ReadAhead(std::vector<Wanted> ranges, std::int64_t budget_bytes = 64 << 20);

  /// Fills `out`, which has the size of the next range, and returns its checksum.
  std::uint64_t read_next(std::span<std::byte> out);

 private:
  struct Request {
    Range bytes;
    std::size_t end = 0;  // Of its ranges in the list.
    Buffer memory;
    std::shared_future<std::span<const std::byte>> fetched;  // Not valid if they are read in place.
  };

  void start_requests();

  std::vector<Wanted> ranges_;
  std::int64_t budget_bytes_;
  std::size_t next_ = 0;
  std::size_t requested_ = 0;
  std::vector<Buffer> spare_;
  std::deque<Request> requests_;
};

}  // namespace shardkeep
