#pragma once

#include <optional>
#include <vector>

#include "catalog/catalog.hpp"

namespace shardkeep {

/// Finds the version that `verify` is to check. Damage to the history or the manifest goes into
/// `damage`, and in the second case there is no version.
[[nodiscard]] std::optional<Located> locate_to_verify(const RunPaths& run,
                                                      const std::string& selector,
                                                      std::vector<Damage>& damage);

}  // namespace shardkeep
