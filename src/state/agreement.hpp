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

/// What one rank has under a key.
struct RankText {
  TensorKey key;
  std::string text;
  int rank = 0;
  bool may_differ = false;

  static auto fields(auto& self) {
    return std::tie(self.key, self.text, self.rank, self.may_differ);
  }
};

/// Texts that differ between ranks under one key are `misuse`. Rank 0 gets one for each key.
std::vector<RankText> require_equal(Comm& comm, std::vector<RankText> mine, std::string_view phase,
                                    std::string_view complaint);

/// The keys whose texts differ between ranks, on all ranks.
[[nodiscard]] std::vector<TensorKey> differing_keys(Comm& comm, std::vector<RankText> mine);

using Values = std::map<std::string, std::map<std::string, Json>>;

/// Gives rank 0 the values of all ranks. A value that differs between ranks is `misuse`.
[[nodiscard]] Values gather_values(Comm& comm, std::vector<DeclaredValue> mine);

}  // namespace shardkeep
