#include "trainer.hpp"

#include <fmt/format.h>

namespace embed {
namespace {

template <class Number>
void sum_over_ranks(std::span<Number> numbers) {
  MPI_Allreduce(MPI_IN_PLACE, numbers.data(), static_cast<int>(numbers.size()),
                sizeof(Number) == 4 ? MPI_FLOAT : MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
}

sk::LocalTensor tensor_of(Floats values) {
  return sk::host_tensor(values.data(), sk::DType::float32, {std::ssize(values)});
}

}  // namespace

Trainer::Trainer(const Settings& settings, const Graph& graph, Entities& entities)
    : settings_(settings),
      graph_(graph),
      entities_(entities),
      rounds_(rounds_of(settings.partitions)),
      relations_(graph.relations * (settings.dim + 1)) {
  MPI_Comm_rank(MPI_COMM_WORLD, &rank_);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks_);
  for (const Edge& edge : graph.edges)
    buckets_[{entities.part_of(edge.head), entities.part_of(edge.tail)}].push_back(edge);
  for (auto& pairs : rounds_) {
    std::erase_if(pairs, [&](Pair pair) {
      return !buckets_.contains(pair) && !buckets_.contains({pair.second, pair.first});
    });
  }
  for (std::int64_t relation = 0; relation < graph.relations; ++relation) {
    std::ranges::fill(relations(relations_)[relation].first(settings.dim / 2), 1);
  }
}

Rows Trainer::relations(Floats all) const {
  return {all.first(graph_.relations * settings_.dim), all.last(graph_.relations), settings_.dim};
}

sk::Component Trainer::operators() {
  return [this](sk::Entries& entries) {
    for (std::int64_t relation = 0; relation < graph_.relations; ++relation) {
      const Floats values = relations(relations_)[relation];
      entries.tensor(fmt::format("lhs_operators.{}.real", relation),
                     tensor_of(values.first(values.size() / 2)));
      entries.tensor(fmt::format("lhs_operators.{}.imag", relation),
                     tensor_of(values.last(values.size() / 2)));
    }
  };
}

sk::Component Trainer::optimizer() {
  return [this](sk::Entries& entries) {
    entries.tensor("adagrad", tensor_of(relations(relations_).squares));
  };
}

double Trainer::train(std::int64_t epoch, std::int64_t round) {
  const auto& pairs = rounds_[round];
  while (holders_.size() < 4) holders_.emplace_back(entities_);
  const auto holder = [&](std::int64_t turn, int side) -> auto& {
    return holders_[turn / ranks_ % 2 * 2 + side];
  };
  const auto fetch = [&](std::int64_t turn) {
    if (turn >= std::ssize(pairs)) return;
    holder(turn, 0).fetch(pairs[turn].first);
    if (pairs[turn].first != pairs[turn].second) holder(turn, 1).fetch(pairs[turn].second);
  };

  // Each pair trains a copy of the operators, and their changes are averaged. The loss comes last.
  std::vector<double> sums(relations_.size() + 1);
  fetch(rank_);
  for (std::int64_t turn = rank_; turn < std::ssize(pairs); turn += ranks_) {
    fetch(turn + ranks_);
    const auto [low, high] = pairs[turn];
    const int sides = low == high ? 1 : 2;
    std::vector<float> copy = relations_;
    for (int side = 0; side < sides; ++side) {
      const auto bucket = buckets_.find(side == 0 ? Pair{low, high} : Pair{high, low});
      if (bucket == buckets_.end()) continue;
      const auto noise =
          mix(mix(settings_.seed, epoch), mix(bucket->first.first, bucket->first.second));
      sums.back() += train_bucket(bucket->second, holder(turn, side).rows(), relations(copy),
                                  holder(turn, sides - 1 - side).rows(), settings_, noise);
    }
    for (int side = 0; side < sides; ++side) holder(turn, side).write_back();
    for (std::size_t i = 0; i < copy.size(); ++i)
      sums[i] += (copy[i] - relations_[i]) / static_cast<double>(pairs.size());
  }
  sum_over_ranks(std::span(sums));  // It also keeps every rank out of the next round until now.
  for (std::size_t i = 0; i < relations_.size(); ++i) relations_[i] += static_cast<float>(sums[i]);
  return sums.back();
}

Quality Trainer::evaluate() {
  holders_.clear();
  const auto& edges = graph_.held_out;
  std::vector<float> memory(2 * edges.size() * settings_.dim);
  const Rows ends{memory, {}, settings_.dim};  // For each edge, its query and its true tail.
  entities_.for_each(rank_, ranks_, [&](const Rows& rows) {
    const auto has = [&](std::int64_t row) {
      return row >= rows.first && row - rows.first < std::ssize(rows.squares);
    };
    for (std::int64_t i = 0; const auto& [head, relation, tail] : edges) {
      if (has(head)) multiply(rows[head], relations(relations_)[relation], ends[2 * i]);
      if (has(tail)) std::ranges::copy(rows[tail], ends[2 * i + 1].begin());
      ++i;
    }
  });
  sum_over_ranks(std::span(memory));

  std::vector<double> ahead(edges.size());  // A tie, or a NaN, counts against the true tail.
  entities_.for_each(rank_, ranks_, [&](const Rows& rows) {
    for (std::int64_t i = 0; i < std::ssize(edges); ++i) {
      const float truth = dot(ends[2 * i], ends[2 * i + 1]);
      for (auto row = rows.first; row < rows.first + std::ssize(rows.squares); ++row) {
        if (row != edges[i].tail && !(dot(ends[2 * i], rows[row]) < truth)) ++ahead[i];
      }
    }
  });
  sum_over_ranks(std::span(ahead));
  Quality quality;
  for (const double count : ahead) {
    quality.mrr += 1 / (count + 1) / static_cast<double>(edges.size());
    quality.hits_at_10 += count < 10 ? 1 / static_cast<double>(edges.size()) : 0;
  }
  return quality;
}

}  // namespace embed
