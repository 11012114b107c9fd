#pragma once

#include <utility>
#include <vector>

namespace embed {

/// Two partitions that one rank holds together. They may be the same one.
using Pair = std::pair<int, int>;

/// The rounds of an epoch, as in a round-robin tournament. Each pair comes once, and no partition
/// comes twice in a round, so no two ranks ever hold one partition.
[[nodiscard]] inline std::vector<std::vector<Pair>> rounds_of(int partitions) {
  std::vector<std::vector<Pair>> rounds(partitions);
  for (int low = 0; low < partitions; ++low) {
    for (int high = low; high < partitions; ++high)
      rounds[(low + high) % partitions].emplace_back(low, high);
  }
  return rounds;
}

}  // namespace embed
