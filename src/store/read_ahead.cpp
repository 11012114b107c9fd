#include "store/read_ahead.hpp"

#include <algorithm>

#include "base/copy.hpp"
#include "base/error.hpp"
#include "base/hash.hpp"
#include "base/progress.hpp"

namespace shardkeep {

ReadAhead::ReadAhead(std::vector<Wanted> ranges, std::int64_t budget_bytes)
    : ranges_(std::move(ranges)), budget_bytes_(budget_bytes) {}

void ReadAhead::start_requests() {
  constexpr std::int64_t page_bytes = 4096;
  while (requested_ < ranges_.size()) {
    const std::size_t first = requested_;
    auto [blob, bytes] = ranges_[first];
    const Blob::Traits traits = blob->traits();
    const auto in_flight = std::ssize(requests_);
    if (in_flight >= traits.parallel_requests ||
        (in_flight > 1 && (in_flight + 1) * bytes.size() > budget_bytes_)) {
      return;
    }
    const auto most_bytes =
        std::min(traits.request_bytes, budget_bytes_ / traits.parallel_requests);
    for (++requested_; requested_ < ranges_.size(); ++requested_) {
      const Wanted& next = ranges_[requested_];
      if (next.blob != blob || next.bytes.begin < bytes.end ||
          next.bytes.begin > bytes.end + page_bytes || next.bytes.end - bytes.begin > most_bytes) {
        break;
      }
      bytes.end = next.bytes.end;
    }
    Request& request = requests_.emplace_back(bytes, requested_);
    const bool crumbs = requested_ > first + 1 &&
                        bytes.size() < static_cast<std::int64_t>(requested_ - first) * page_bytes;
    // A look at a block or two has nothing to overlap with, and should leave them in the cache.
    const bool cached =
        bytes.empty() || ranges_.size() <= 2 || blob->is_cached(bytes.begin + bytes.size() / 2);
    if (bytes.empty() || (cached && !crumbs)) continue;
    if (!spare_.empty()) {
      request.memory = std::move(spare_.back());
      spare_.pop_back();
    }
    // A buffer that grew by steps would get fresh pages each time.
    if (requested_ < ranges_.size())
      (void)request.memory.get(std::max(most_bytes, bytes.size()) + 2 * page_bytes);
    const auto fetch = [blob, bytes, cached, &memory = request.memory] {
      return cached ? blob->Blob::fetch(bytes.begin, bytes.size(), memory)
                    : blob->fetch(bytes.begin, bytes.size(), memory);
    };
    request.fetched = std::async(cached ? std::launch::deferred : std::launch::async, fetch);
  }
}

std::uint64_t ReadAhead::read_next(std::span<std::byte> out) {
  if (!requests_.empty() && requests_.front().end == next_) {
    if (Request& done = requests_.front(); done.fetched.valid()) {
      done.fetched.wait();
      spare_.push_back(std::move(done.memory));
    }
    requests_.pop_front();
  }
  start_requests();
  const auto [blob, bytes] = ranges_[next_++];
  const Request& request = requests_.front();
  if (out.empty()) return checksum(out);
  if (request.fetched.valid()) {
    try {
      const auto fetched = request.fetched.get().subspan(bytes.begin - request.bytes.begin);
      ProgressListener::note();
      return checksum_in_parts(bytes.size(), [&](auto at, auto size) {
        copy_past_cache(&fetched[at], out.subspan(at, size));
        return fetched.subspan(at, size);
      });
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::damaged) throw;  // Reading one by one tells whose bytes lack.
    }
  }
  return checksum_in_parts(bytes.size(), [&](auto at, auto size) {
    return blob->read_to_check(bytes.begin + at, out.subspan(at, size));
  });
}

}  // namespace shardkeep
