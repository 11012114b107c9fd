#pragma once

#include <vector>

#include <shardkeep/run.hpp>

namespace shardkeep {

/// A policy that is malformed, or would keep nothing, is `misuse`.
void check_keep(const Keep& keep);

[[nodiscard]] bool keeps_everything(const Keep& keep);

/// Whether `keep.best` names a metric that no version has. If that is the only rule, all are kept.
[[nodiscard]] bool lacks_best_metric(const std::vector<Listing>& versions, const Keep& keep);

/// Which of the versions, given in rising order, the policy no longer keeps at the time `now`. The
/// current one, pinned ones and those with a problem always stay.
[[nodiscard]] std::vector<Version> expired(const std::vector<Listing>& versions, const Keep& keep,
                                           double now_seconds);

}  // namespace shardkeep
