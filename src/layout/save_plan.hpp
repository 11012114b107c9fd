#pragma once

#include <set>
#include <string>

#include "base/registration.hpp"
#include "layout/plan.hpp"

namespace shardkeep {

/// All about a save that follows from the placements alone.
struct SavePlan {
  std::vector<TensorLayout> layouts;  ///< A tied tensor has no tilings: its twin's bytes serve.
  std::int64_t block_bytes = 0;
  std::vector<int> twins;
  std::set<std::string> components;

  FileMap files;
  std::vector<Round> rounds;
  std::vector<std::string> layout_texts{};  ///< On rank 0, for the manifest.
};

using PlacedRange = std::pair<TileRange, std::int64_t>;

/// Memory that a tier offers for the copy of a save, with the offset there of each range that the
/// plan takes from this rank.
struct StagingRoom {
  std::span<std::byte> memory;
  std::span<const PlacedRange> places;  ///< Sorted.
  Registration* registration = nullptr;
};

}  // namespace shardkeep
