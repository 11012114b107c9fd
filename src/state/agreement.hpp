// Ranks come to one view of the state. What they claim of a tensor meets on one rank, its home, so
// no rank ever holds what all ranks say about everything. All of this is collective.
#pragma once

#include <map>
#include <set>
#include <vector>

#include "comm/comm.hpp"
#include "state/walker.hpp"

namespace shardkeep {

struct Agreement {
  std::vector<TensorLayout> layouts;  ///< Sorted by key.
  std::set<Annotation> annotations;

  /// The position of a key among the layouts, or -1.
  [[nodiscard]] int index_of(const TensorKey& key) const;
  /// The tensor that every holder of this one has in the same memory and the same place, or -1.
  [[nodiscard]] int twin_of(int tensor) const;
};

/// Ranks that contradict each other get one error, which lists every such tensor.
[[nodiscard]] Agreement agree_on_state(Comm& comm, const Walked& walked, Direction direction);

using Values = std::map<std::string, std::map<std::string, Json>>;

/// Gives rank 0 the values of all ranks. A value that differs between those that give it the
/// highest precedence is `misuse`, unless it may: then each rank's is among its copies.
[[nodiscard]] Values gather_values(Comm& comm, std::vector<DeclaredValue> mine);

}  // namespace shardkeep
