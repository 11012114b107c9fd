#pragma once

#include "layout/save_plan.hpp"

namespace shardkeep {

/// How one rank's slot is both the staging memory of a save and the home of its blocks.
///
/// A block that the rank has whole is captured to where it stays. The fragments of all others lie
/// behind those, in the order of their rounds. The blocks that are made of fragments are appended
/// in that same order, over fragments that have been sent. So a slot is about the size of the
/// rank's share in any layout.
struct SlotPlan {
  [[nodiscard]] static SlotPlan of(const SavePlan& plan, int rank);

  std::vector<PlacedRange> places;
  std::int64_t append_offset = 0;
  std::int64_t bytes = 0;
};

}  // namespace shardkeep
