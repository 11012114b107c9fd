#pragma once

#include "catalog/catalog.hpp"

namespace shardkeep {

/// Goes by inodes, since a copied run has the same manifests and may have lost its links.
[[nodiscard]] std::vector<Sharer> sharers_of(const Located& version, const Catalog& run);

}  // namespace shardkeep
