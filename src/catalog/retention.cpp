#include "catalog/retention.hpp"

#include <algorithm>
#include <ranges>

#include "base/error.hpp"

namespace shardkeep {

void check_keep(const Keep& keep) {
  if (keep.last && *keep.last < 1) fail(ErrorKind::misuse, "keep.last must be at least 1");
}

bool keeps_everything(const Keep& keep) { return !keep.last; }

std::vector<Version> expired(const std::vector<Listing>& versions, const Keep& keep) {
  std::vector<Version> result;
  int kept = 0;
  for (const Listing& listing : versions | std::views::reverse) {
    if (!keep.last || !listing.problem.empty()) continue;
    if ((listing.abandoned || ++kept > *keep.last) && !listing.current) {
      result.push_back(listing.version);
    }
  }
  std::ranges::reverse(result);
  return result;
}

}  // namespace shardkeep
