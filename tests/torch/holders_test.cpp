#include <torch/data.h>
#include <torch/nn/modules/linear.h>
#include <torch/optim/adam.h>

#include <shardkeep/torch.hpp>

#include "support/job.hpp"

namespace test {
namespace {

TEST_CASE("a state takes a module's holder and a tensor as the program has them") {
  struct Trained {
    torch::nn::Linear model{3, 2};
    torch::optim::Adam optimizer{model->parameters()};
    torch::Tensor points = torch::zeros({0, 2});

    sk::State state() {
      sk::State state;
      state.add("model", model);
      state.add("optimizer", optimizer, model);
      state.add("points", points, sk::dealt());
      return state;
    }
  };
  torch::manual_seed(1);
  Trained saved;
  saved.model(torch::ones({3})).sum().backward();
  saved.optimizer.step();
  saved.points = torch::full({rank_in() + 2, 2}, 1.0 + rank_in());
  const TempRun run;
  save_once(run, saved.state());
  Trained loaded;
  read_into(run, loaded.state());
  REQUIRE(loaded.model->weight.equal(saved.model->weight));
  REQUIRE(loaded.optimizer.state().size() == 2);
  REQUIRE(loaded.points.equal(saved.points));

  const sk::State stale = loaded.state();
  loaded.model = torch::nn::Linear(3, 2);
  require_shared_error(sk::ErrorKind::misuse, {"another module"}, [&] { read_into(run, stale); });

  torch::nn::Linear empty = nullptr;
  require_error(sk::ErrorKind::misuse, {"empty"}, [&] { sk::State().add("model", empty); });
}

struct Indices : torch::data::datasets::Dataset<Indices, std::size_t> {
  std::size_t get(std::size_t index) override { return index; }
  [[nodiscard]] std::optional<std::size_t> size() const override { return 23; }
};

TEST_CASE("a DataLoader with workers repeats and skips no sample across a resize") {
  if (size_of() > 1) SKIP("it plays the ranks itself");
  std::vector<int> seen(23);
  // Each rank trains so many steps from `position`, which then has where they all are.
  sk::Json position = sk::Sampler(23, 5).state_dict();
  const auto train = [&](int ranks, auto batch_size, int steps) {
    const sk::Json start = position;
    for (int rank = 0; rank < ranks; ++rank) {
      sk::Sampler sampler(23, 0);
      sampler.load_state_dict(start);
      sk::LoaderSampler samples(sampler, rank, ranks);
      const auto loader = torch::data::make_data_loader(
          Indices(), samples, torch::data::DataLoaderOptions(batch_size).workers(2));
      require_error(sk::ErrorKind::misuse, {"follow"}, [&] { loader->begin(); });
      int step = 0;
      while (step < steps && samples.epoch() < 2) {
        for (const auto& batch : samples.follow(*loader)) {
          for (const auto sample : batch) ++seen[sample];
          if (++step == steps) break;
        }
      }
      REQUIRE((rank == 0 || position == sampler.state_dict()));
      position = sampler.state_dict();
    }
  };
  train(4, 2, 2);
  REQUIRE(position["position"] == 16);
  train(3, 2, 3);
  train(1, 5, 100);
  REQUIRE(seen == std::vector(23, 2));
}

}  // namespace
}  // namespace test
