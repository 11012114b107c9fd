#pragma once

#include <torch/data/samplers/base.h>

#include <deque>
#include <memory>

#include <shardkeep/error.hpp>
#include <shardkeep/sampler.hpp>

namespace shardkeep {

/// Lets LibTorch's DataLoader draw from a `Sampler`, which must outlive it and is what goes into
/// the state. Give a copy to `make_data_loader`, and iterate `follow(*loader)`. The sampler then
/// counts the batches that the loop has been given, and not those that workers have fetched ahead.
///
/// All ranks get the same number of batches. The last samples of an epoch, if they are fewer than
/// the ranks, come first in the next pass. Nothing here is collective.
class LoaderSampler : public torch::data::samplers::Sampler<> {
  template <class Position>
  struct Iterator {
    decltype(auto) operator*() { return *at; }
    void operator++() { ++at; }
    /// A loop compares once for each batch, and that is when the batch counts.
    bool operator!=(const Iterator& end) { return at != end.at && sampler->count_batch(); }

    Position at;
    LoaderSampler* sampler;
  };

  template <class Loader>
  struct Batches {
    using Position = decltype(std::declval<Loader&>().begin());

    Iterator<Position> begin() {
      sampler->pass_->is_expected = true;
      return {loader->begin(), sampler};
    }
    Iterator<Position> end() { return {loader->end(), sampler}; }

    Loader* loader;
    LoaderSampler* sampler;
  };

 public:
  LoaderSampler(shardkeep::Sampler& sampler, int rank, int ranks);

  /// The loader's batches for the rest of the epoch.
  template <class Loader>
  [[nodiscard]] Batches<Loader> follow(Loader& loader) {
    if (loader.options().drop_last || !loader.options().enforce_ordering)
      throw Error(ErrorKind::misuse, "the loader must give all its batches, and in order");
    return {&loader, this};
  }

  /// How many passes are complete.
  [[nodiscard]] std::int64_t epoch() const;

  /// These are for the DataLoader.
  void reset(std::optional<std::size_t> new_size = std::nullopt) override;
  std::optional<std::vector<std::size_t>> next(std::size_t batch_size) override;
  void save(torch::serialize::OutputArchive& archive) const override;
  void load(torch::serialize::InputArchive& archive) override;

 private:
  struct Pass {
    bool is_expected = false;
    shardkeep::Sampler ahead;
    std::int64_t samples_left = 0;
    std::deque<shardkeep::Sampler> fetched{};  // The position after each batch.
  };

  bool count_batch();

  shardkeep::Sampler* sampler_;
  int rank_;
  int ranks_;
  std::shared_ptr<Pass> pass_;
};

}  // namespace shardkeep
