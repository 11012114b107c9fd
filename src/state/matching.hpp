#pragma once

#include <vector>

#include <shardkeep/options.hpp>

#include "state/agreement.hpp"

namespace shardkeep {

struct Matching {
  Restored result;
  /// For each layout, the stored tensor that fills it, or -1.
  std::vector<int> sources;
};

/// Compares the job's state with a stored version. It is a pure function, so all ranks throw the
/// same `mismatch`, which lists every key that is missing, unexpected or of another dtype or shape.
[[nodiscard]] Matching match(const Agreement& state, const VersionInfo& stored,
                             const Selection& selection);

}  // namespace shardkeep
