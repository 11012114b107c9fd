// The examples of the manual. A test checks that the marked lines are the ones printed there.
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

/// Returns how many steps it trained.
int training_loop(std::int64_t steps) {
  const auto model = std::make_shared<Net>(1, false);
  torch::optim::Adam optimizer(model->parameters());
  torch::optim::StepLR scheduler(optimizer, 2);
  int trained = 0;
  const auto train_step = [&] {
    train(*model, optimizer, 1);
    scheduler.step();
    return 1.0 / ++trained;
  };

  // example: README.md
  sk::Checkpointer ckpt(
      MPI_COMM_WORLD, "runs/lm",
      {.every = {.minutes = 10}, .keep = {.last = 3}, .stop = {.on_signal = true}});

  sk::State state;
  state.add("model", *model, {{"embed.weight", sk::split(0)}});  // the rest is replicated
  state.add("optimizer", optimizer, *model);                     // moments follow their parameter
  state.add("scheduler", scheduler);
  state.add("rng", sk::rng());

  auto resumed = ckpt.restore(state);  // empty only if this run has never saved
  for (auto step = resumed ? resumed->step + 1 : 1; step <= steps; ++step) {
    const double loss = train_step();
    if (ckpt.step(state, step, {{"loss", loss}}).stop) break;  // saves when due or when signalled
  }
  ckpt.finish(state);  // saves the last step if it is unsaved, waits, and reports any error
  // end of example
  return trained;
}

TEST_CASE_METHOD(InFolder, "the README's loop trains, saves and resumes") {
  REQUIRE(training_loop(3) == 3);
  REQUIRE(training_loop(5) == 2);
  REQUIRE(training_loop(5) == 0);
  REQUIRE(versions_in("runs/lm") == Versions{1, 2});
}

struct Expert {
  torch::nn::Linear module{4, 4};
  torch::optim::Adam optimizer{module->parameters()};
};

using Experts = std::map<std::string, Expert>;

void serve_experts(Experts& my_experts, const std::function<void(std::mutex&)>& serve) {
  using namespace std::chrono_literals;
  std::mutex mutex;

  // example: docs/servers.md
  sk::State state;
  for (auto& [name, expert] : my_experts) {  // this rank's own
    state.add(name, *expert.module);
    state.add(name + ".optimizer", expert.optimizer, *expert.module);
  }
  sk::Checkpointer ckpt(MPI_COMM_WORLD, "runs/experts",
                        {.keep = {.last = 2}, .carry_components = true});
  ckpt.restore(state);

  sk::PeriodicSaver saver(std::move(ckpt), state, mutex, 5min);
  serve(mutex);  // changes the experts only while it holds the mutex
  saver.close();
  // end of example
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
