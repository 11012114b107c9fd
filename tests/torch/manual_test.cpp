// The fragments of C++ that the manual prints.
#include "torch/support.hpp"

namespace test {
namespace {

/// Runs in a folder of its own, since the examples use relative paths.
class InFolder {
 public:
  InFolder() { fs::current_path(run_.parent_path()); }
  InFolder(const InFolder&) = delete;
  InFolder& operator=(const InFolder&) = delete;
  ~InFolder() {
    std::error_code ignored;
    fs::current_path(before_, ignored);
  }

 private:
  fs::path before_ = fs::current_path();
  TempRun run_;
};

TEST_CASE_METHOD(InFolder, "the manual's warm start loads all but the head") {
  const auto base = std::make_shared<Net>(1, false);
  sk::State stored;
  stored.add("model", *base);
  save_once("runs/base", stored, 7);
  on_rank_0([] { sk::Run("runs/base").snapshot("epoch_3"); });
  const auto model = std::make_shared<Net>(2, false);
  sk::State state;
  state.add("model", *model);
  sk::Checkpointer ckpt(MPI_COMM_WORLD, "runs/tuned");

  const sk::WarmStart start{.address = "runs/base@epoch_3", .load = {.skip = {"model/head*"}}};
  const auto resumed = ckpt.restore(state, {.init_from = start});
  const auto first_step = resumed ? resumed->step + 1 : 1;

  REQUIRE(first_step == 1);
  REQUIRE(same_bits(model->embed->weight, base->embed->weight));
  REQUIRE_FALSE(same_bits(model->head, base->head));
}

TEST_CASE_METHOD(InFolder, "the manual's state stores a split tensor whole") {
  const auto model = std::make_shared<Net>(1, false);
  torch::optim::Adam optimizer(model->parameters());
  train(*model, optimizer, 1);

  sk::State state;
  state.add("model", *model, {{"embed.weight", sk::split(0)}});  // The rest is replicated.
  state.add("optimizer", optimizer, *model);  // Moments are placed like their parameter.

  save_once("runs/lm", state);
  const auto info = sk::Run("runs/lm").info();
  REQUIRE(info.find({"optimizer", "exp_avg/embed.weight"})->shape[0] == 11 * size_of());
}

TEST_CASE_METHOD(InFolder, "the manual's pipeline stage is stored under the whole model's names") {
  const auto stage = std::make_shared<torch::nn::Module>();
  torch::manual_seed(0);
  stage->register_module("layers",
                         torch::nn::ModuleList(torch::nn::Linear(2, 2), torch::nn::Linear(2, 2)));
  sk::State state;

  const sk::Names names({{"layers.0.*", "layers.8.*"}, {"layers.1.*", "layers.9.*"}});
  state.add("model", *stage, {}, names);

  save_once("runs/lm", state);
  const auto info = sk::Run("runs/lm").info();
  REQUIRE(info.find({"model", "layers.9.bias"}) != nullptr);
}

TEST_CASE_METHOD(InFolder, "the manual's flat buffer is stored by parameter") {
  torch::manual_seed(0);
  torch::nn::Linear model(5, 2);
  const std::int64_t my_first_element = 12 * rank_in() / size_of();
  const auto my_shard =
      torch::zeros({12 * (rank_in() + 1) / size_of() - my_first_element}, torch::requires_grad());
  torch::optim::Adam optimizer({my_shard});
  my_shard.sum().backward();
  optimizer.step();
  sk::State state;

  const sk::Weights flat = sk::flat_buffer(*model, my_shard, my_first_element);
  state.add("model", *model);
  state.add("optimizer", optimizer, flat);

  save_once("runs/lm", state);
  const auto info = sk::Run("runs/lm").info();
  REQUIRE(info.find({"optimizer", "exp_avg/weight"})->shape == sk::Shape{2, 5});
}

TEST_CASE_METHOD(InFolder, "the manual's overlapped loop saves each step, with its hints") {
  const auto model = std::make_shared<Net>(1, false);
  torch::optim::Adam optimizer(model->parameters());
  sk::State state;
  state.add("model", *model);
  sk::Options options{.every = {.steps = 1}};

  options.transfer.hints = {{"striping_factor", "16"}, {"striping_unit", "4194304"}};

  options.background.overlap = true;
  sk::Checkpointer ckpt(MPI_COMM_WORLD, "runs/lm", options);
  for (int step = 1; step <= 3; ++step) {
    optimizer.zero_grad();
    model->loss().backward();
    ckpt.fence();  // Waits for what is left of the copy.
    optimizer.step();
    ckpt.step(state, step);
  }

  ckpt.finish(state);
  REQUIRE(versions_in("runs/lm") == Versions{1, 2, 3});
}

TEST_CASE_METHOD(InFolder, "the manual's partition is trained on from job to job") {
  const int part = rank_in() % 3;
  const auto train = [](const auto& weights, const auto& sums) {
    sums.add_(weights.abs().sum(1).gt(0));
  };
  for (int step = 1; step <= 2; ++step) {
    const auto weights = torch::zeros({part < 2 ? 5000 : 4200, 128});
    const auto sums = torch::zeros({weights.size(0)});
    sk::Checkpointer ckpt(MPI_COMM_WORLD, "runs/graph");
    sk::State state;

    const sk::EntityType users{.name = "user",
                               .dim = 128,
                               .rows = {5000, 5000, 4200},
                               .state = {{"adagrad"}}};  // One float32 for each row.
    sk::PartitionStore store(MPI_COMM_WORLD, {users},
                             {.place = sk::Place::disk, .folder = "runs/graph"});
    state.add("entities", store);
    ckpt.restore(state);

    sk::Partition mine{sk::local_tensor(weights), {{"adagrad", sk::local_tensor(sums)}}};
    if (!store.maybe_read("user", part, mine)) weights.normal_();  // It was never written.
    train(weights, sums);
    store.write("user", part, mine);

    ckpt.save(state, step);  // Collective.

    REQUIRE(sums.min().item<int>() >= step);
  }
}

struct Expert {
  torch::nn::Linear module{4, 4};
  torch::optim::Adam optimizer{module->parameters()};
};

using Experts = std::map<std::string, Expert>;

void serve_experts(Experts& my_experts, const std::function<void(std::mutex&)>& serve) {
  using namespace std::chrono_literals;
  std::mutex mutex;

  sk::State state;
  for (auto& [name, expert] : my_experts) {  // This rank's own.
    state.add(name, *expert.module);
    state.add(name + ".optimizer", expert.optimizer, *expert.module);
  }
  sk::Checkpointer ckpt(MPI_COMM_WORLD, "runs/experts",
                        {.keep = {.last = 2}, .carry_components = true});
  ckpt.restore(state);

  sk::PeriodicSaver saver(std::move(ckpt), state, mutex, 5min);
  serve(mutex);  // Changes the experts only while it holds the mutex.
  saver.close();
}

TEST_CASE_METHOD(InFolder, "experts move between ranks, and those not loaded are carried along") {
  const auto update = [](Expert& expert, double value) {
    expert.module(torch::ones(4)).sum().backward();
    expert.optimizer.step();
    expert.module->bias.detach().fill_(value);
  };
  const auto name_of = [](int rank) { return "expert" + std::to_string(rank % size_of()); };
  Experts first;
  Expert& own = first[name_of(rank_in())];
  serve_experts(first, [&](std::mutex& mutex) {
    const std::scoped_lock lock(mutex);
    update(own, rank_in());
  });

  Experts second;
  if (rank_in() == 0) (void)second["newcomer"];
  for (int job = 0; job < 2; ++job) serve_experts(second, [](std::mutex&) {});
  REQUIRE(versions_in("runs/experts") == Versions{5, 6});
  REQUIRE(sk::Run("runs/experts").verify().damage.empty());

  Experts third;
  const Expert& moved = third[name_of(rank_in() + 1)];
  serve_experts(third, [](std::mutex&) {});
  REQUIRE(moved.module->bias[0].item<int>() == (rank_in() + 1) % size_of());
  REQUIRE(moved.optimizer.state().size() == 2);
  REQUIRE(sk::Run("runs/experts").info().find({"newcomer", "bias"}) != nullptr);
}

}  // namespace
}  // namespace test
