#pragma once

#include <shardkeep/run.hpp>

#include "catalog/manifest.hpp"

namespace shardkeep {

/// A listing, and what else retention must know of a version.
struct Summary : Listing {
  VersionSet left_behind{};  ///< The earlier versions that it does not descend from.
  std::size_t doubtful_tensors = 0;

  /// How much in it is not finite, though it once was.
  [[nodiscard]] std::size_t flaws() const { return diverged.size() + doubtful_tensors; }
};

/// All that the manifest can say. `place_listing` adds the rest.
[[nodiscard]] Summary listing_of(const Manifest& manifest);

}  // namespace shardkeep
