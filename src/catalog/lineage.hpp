#pragma once

#include "catalog/catalog.hpp"

namespace shardkeep {

/// Compares two copies of a run. Returns whether `other` has come further than `own`. Different
/// runs, and histories of which neither leads to the other, are a `mismatch`.
[[nodiscard]] bool is_ahead(const Catalog& other, const Catalog& own);

}  // namespace shardkeep
