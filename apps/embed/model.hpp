// An edge scores the dot product of its tail with its head, after the relation has multiplied that
// by a complex number in each pair of dimensions. An embedding has its real parts first.
#pragma once

#include <cmath>
#include <numeric>
#include <span>
#include <vector>

#include <shardkeep/partitions.hpp>

#include "graph.hpp"

namespace embed {

namespace sk = shardkeep;
using Floats = std::span<float>;

inline Floats floats_of(const sk::LocalTensor& tensor) {
  const auto count =
      std::reduce(tensor.shape.begin(), tensor.shape.end(), std::int64_t{1}, std::multiplies());
  return {reinterpret_cast<float*>(tensor.bytes->address()), static_cast<std::size_t>(count)};
}

inline float dot(Floats one, Floats other) {
  return std::transform_reduce(one.begin(), one.end(), other.begin(), 0.0F);
}

/// `out = one * other`, where `sign` -1 takes the conjugate of `other`.
inline void multiply(Floats one, Floats other, Floats out, float sign = 1) {
  for (std::size_t real = 0, imag = one.size() / 2; imag < one.size(); ++real, ++imag) {
    out[real] = one[real] * other[real] - sign * one[imag] * other[imag];
    out[imag] = one[imag] * other[real] + sign * one[real] * other[imag];
  }
}

/// Rows of values, each with the one sum of squares that row-wise Adagrad keeps.
struct Rows {
  Floats values;
  Floats squares;
  std::int64_t dim = 0;
  std::int64_t first = 0;  ///< The number of the first row, in the whole table.

  [[nodiscard]] Floats operator[](std::int64_t row) const {
    return values.subspan((row - first) * dim, dim);
  }

  /// Steps against the gradient `scale * direction`.
  void descend(std::int64_t row, Floats direction, float scale, float rate) const {
    float& sum = squares[row - first];
    sum += scale * scale * dot(direction, direction) / static_cast<float>(dim);
    const float step = rate * scale / std::sqrt(sum + 1e-2F);
    const Floats target = (*this)[row];
    for (std::int64_t i = 0; i < dim; ++i) target[i] -= step * direction[i];
  }
};

/// Trains on edges from one partition to another, with a softmax over the true tail and false ones
/// from its partition. Returns the sum of the losses.
inline double train_bucket(std::span<const Edge> edges, const Rows& heads, const Rows& operators,
                           const Rows& tails, const Settings& settings, std::uint64_t noise) {
  std::vector<float> query(settings.dim);
  std::vector<float> pull(settings.dim);
  std::vector<float> gradient(settings.dim);
  std::vector<std::int64_t> candidates(settings.negatives + 1);
  std::vector<float> weights(candidates.size());
  const float rate = settings.learning_rate;
  double loss = 0;
  for (const auto& [head, relation, tail] : edges) {
    multiply(heads[head], operators[relation], query);
    for (std::size_t i = 0; i < candidates.size(); ++i) {
      noise = mix(noise, i);
      candidates[i] =
          i == 0 ? tail : tails.first + static_cast<std::int64_t>(noise % tails.squares.size());
      weights[i] = dot(query, tails[candidates[i]]);
    }
    const float best = std::ranges::max(weights);
    loss += best - weights[0];
    for (float& weight : weights) weight = std::exp(weight - best);
    const float total = std::reduce(weights.begin(), weights.end());
    loss += std::log(total);

    std::ranges::fill(pull, 0);
    for (std::size_t i = 0; i < candidates.size(); ++i) {
      const float slope = weights[i] / total - (i == 0 ? 1.0F : 0.0F);
      const Floats candidate = tails[candidates[i]];
      for (std::size_t k = 0; k < pull.size(); ++k) pull[k] += slope * candidate[k];
      tails.descend(candidates[i], query, slope, rate);
    }
    multiply(pull, heads[head], gradient, -1);
    multiply(pull, operators[relation], query, -1);
    operators.descend(relation, gradient, 1, rate);
    heads.descend(head, query, 1, rate);
  }
  return loss;
}

}  // namespace embed
