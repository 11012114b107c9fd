#pragma once

#include <cstdint>
#include <vector>

#include <shardkeep/json.hpp>

namespace shardkeep {

/// Shuffles the samples `0` to `size - 1` anew for each epoch. Its position counts the samples of
/// the whole job, so no sample is repeated or skipped when the rank count or the batch size
/// changes. It takes no memory for the order. Nothing here is collective; add it to the `State`.
class Sampler {
 public:
  Sampler(std::int64_t size, std::uint64_t seed);

  /// This rank's share of the next `batch` samples. Every rank calls it once a step. An epoch's
  /// last batch may be short, and a rank's share of it empty.
  [[nodiscard]] std::vector<std::int64_t> next(std::int64_t batch, int rank, int ranks);

  /// How many samples, over all ranks, a call of `next` would now hand out.
  [[nodiscard]] std::int64_t next_size(std::int64_t batch) const;
  [[nodiscard]] std::int64_t size() const { return size_; }
  /// How many epochs are complete.
  [[nodiscard]] std::int64_t epoch() const { return epoch_; }

  [[nodiscard]] Json state_dict() const;
  /// A state of another `size` is a mismatch.
  void load_state_dict(const Json& state);

 private:
  [[nodiscard]] std::int64_t sample_at(std::int64_t position) const;

  std::int64_t size_;
  std::uint64_t seed_;
  std::int64_t epoch_ = 0;
  std::int64_t position_ = 0;
};

}  // namespace shardkeep
