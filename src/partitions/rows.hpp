#pragma once

#include <algorithm>
#include <vector>

#include "layout/region.hpp"

namespace shardkeep {

/// Rows of a table, as sorted ranges that do not touch.
class RowSet {
 public:
  /// `rows` must lie after all that is there.
  void append(Range rows) {
    if (rows.empty()) return;
    if (!ranges_.empty() && ranges_.back().end == rows.begin) {
      ranges_.back().end = rows.end;
    } else {
      ranges_.push_back(rows);
    }
  }

  /// Calls `visit(part, is_in_set)` for each part of `rows`, in order. All numbers but the set's
  /// own count in `1 / scale` of a row.
  template <class Visit>
  void divide(Range rows, std::int64_t scale, Visit visit) const {
    auto range = std::ranges::upper_bound(ranges_, rows.begin, {},
                                          [&](Range one) { return one.end * scale; });
    for (; range != ranges_.end() && range->begin * scale < rows.end; ++range) {
      const Range inside = common_part(range->times(scale), rows);
      if (inside.empty()) continue;
      if (rows.begin < inside.begin) visit(Range{rows.begin, inside.begin}, false);
      visit(inside, true);
      rows.begin = inside.end;
    }
    if (!rows.empty()) visit(rows, false);
  }

  [[nodiscard]] std::int64_t count_in(Range rows) const {
    std::int64_t count = 0;
    divide(rows, 1, [&](Range part, bool inside) { count += inside ? part.size() : 0; });
    return count;
  }

  [[nodiscard]] const std::vector<Range>& ranges() const { return ranges_; }

 private:
  std::vector<Range> ranges_;
};

}  // namespace shardkeep
