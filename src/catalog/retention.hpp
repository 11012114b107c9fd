#pragma once

#include <vector>

#include "catalog/summary.hpp"

namespace shardkeep {

/// A policy that is malformed, or would keep nothing, is `misuse`.
void check_keep(const Keep& keep);

[[nodiscard]] bool keeps_everything(const Keep& keep);

// These take versions in rising order.

/// The live versions after the last that has the metric of `keep.best`. Their scores may still
/// come.
[[nodiscard]] std::vector<Version> awaiting_score(const std::vector<Summary>& versions,
                                                  const Keep& keep);

/// The versions that the policy no longer keeps at the time `now`. The current one, pinned ones and
/// those with a problem always stay, and so does the last before the run diverged.
[[nodiscard]] std::vector<Version> expired(const std::vector<Summary>& versions, const Keep& keep,
                                           double now_seconds);

}  // namespace shardkeep
