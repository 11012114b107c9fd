#pragma once

#include <algorithm>
#include <utility>
#include <vector>

#include "base/json.hpp"
#include "catalog/paths.hpp"

namespace shardkeep {

/// Version numbers, as sorted inclusive ranges.
class VersionSet {
 public:
  /// Adds `first` to `last`, or nothing if `last` is lower.
  void add(Version first, Version last) {
    if (last < first) return;
    auto from = std::ranges::lower_bound(ranges_, first - 1, {}, &Span::second);
    auto to = from;
    for (; to != ranges_.end() && to->first <= last + 1; ++to) {
      first = std::min(first, to->first);
      last = std::max(last, to->second);
    }
    ranges_.insert(ranges_.erase(from, to), {first, last});
  }

  void remove(Version version) {
    VersionSet rest;
    for (const auto& [first, last] : ranges_) {
      rest.add(first, std::min(last, version - 1));
      rest.add(std::max(first, version + 1), last);
    }
    *this = std::move(rest);
  }

  [[nodiscard]] bool contains(Version version) const {
    const auto found = std::ranges::lower_bound(ranges_, version, {}, &Span::second);
    return found != ranges_.end() && found->first <= version;
  }

  [[nodiscard]] Json to_json() const { return ranges_; }

  [[nodiscard]] static VersionSet from_json(const Json& stored) {
    VersionSet set;
    Version previous = 0;
    for (const Json& range : stored.get_ref<const Json::array_t&>()) {
      const Version first = integer_in(range.at(0), previous + 1, max_version);
      previous = integer_in(range.at(1), first, max_version);
      set.add(first, previous);
    }
    return set;
  }

  bool operator==(const VersionSet&) const = default;

 private:
  using Span = std::pair<Version, Version>;
  std::vector<Span> ranges_;
};

}  // namespace shardkeep
