#pragma once

#include <shardkeep/run.hpp>

#include "catalog/manifest.hpp"

namespace shardkeep {

/// A listing, and what else retention must know of a version.
struct Summary : Listing {
  VersionSet left_behind{};  ///< The earlier versions that it does not descend from.
};

/// All that the manifest can say. `place_listing` adds the rest.
[[nodiscard]] Summary listing_of(const Manifest& manifest);

}  // namespace shardkeep
