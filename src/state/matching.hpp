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

/// Adds what all ranks' objects have found while they loaded. In a strict restore, anything is a
/// `mismatch`.
void add_findings(const Findings& findings, const Load& load, Restored& result);

}  // namespace shardkeep
