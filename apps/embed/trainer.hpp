#pragma once

#include <map>

#include "entities.hpp"
#include "schedule.hpp"

namespace embed {

struct Quality {
  double mrr = 0;
  double hits_at_10 = 0;
};

/// Every call but the accessors is collective.
class Trainer {
 public:
  Trainer(const Settings& settings, const Graph& graph, Entities& entities);

  /// The relation operators, under this program's own names, and their optimizer's state.
  [[nodiscard]] sk::Component operators();
  [[nodiscard]] sk::Component optimizer();

  [[nodiscard]] std::int64_t rounds() const { return std::ssize(rounds_); }
  /// Returns the sum of the round's losses.
  double train(std::int64_t epoch, std::int64_t round);
  /// Ranks each held-out edge's tail among all entities, unfiltered.
  [[nodiscard]] Quality evaluate();

 private:
  [[nodiscard]] Rows relations(Floats all) const;

  const Settings& settings_;
  const Graph& graph_;
  Entities& entities_;
  int rank_ = 0;
  int ranks_ = 1;
  std::map<Pair, std::vector<Edge>> buckets_;  // By the partitions of head and tail.
  std::vector<std::vector<Pair>> rounds_;      // Without the pairs that have no edges.
  std::vector<Entities::Holder> holders_;      // Two in training, and two on their way.
  std::vector<float> relations_;               // The operators, and then their sums of squares.
};

}  // namespace embed
