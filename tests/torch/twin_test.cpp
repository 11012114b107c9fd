#include "torch/support.hpp"

namespace test {
namespace {

// tests/python/test_jobs.py runs it, by turns with the same model in Python.
TEST_CASE("the twin of a Python model trains three steps further", "[.][twin]") {
  const char* const given = secure_getenv("TWIN_RUN");
  REQUIRE(given != nullptr);
  const fs::path run = given;
  namespace optim = torch::optim;
  Net net(1);
  const std::vector parameters{net.head, net.hidden->weight, net.hidden->bias, net.norm->weight,
                               net.norm->bias};
  const std::map<std::string, std::shared_ptr<optim::Optimizer>> optimizers{
      {"SGD", std::make_shared<optim::SGD>(parameters, optim::SGDOptions(0.01).momentum(0.9))},
      {"Adam", std::make_shared<optim::Adam>(parameters, optim::AdamOptions(0.01).amsgrad(true))},
      {"AdamW",
       std::make_shared<optim::AdamW>(parameters, optim::AdamWOptions(0.01).betas({0.8, 0.9}))},
      {"Adagrad", std::make_shared<optim::Adagrad>(parameters, 0.01)},
      {"RMSprop",
       std::make_shared<optim::RMSprop>(parameters, optim::RMSpropOptions(0.001).centered(true))}};
  optim::Optimizer& optimizer = *optimizers.at(run.filename());
  net.hidden->bias.set_requires_grad(false);  // Before a BatchNorm, its gradient is only noise.
  sk::State state;
  state.add("model", net);
  state.add("optimizer", optimizer, net);
  sk::Checkpointer ckpt(MPI_COMM_WORLD, run, small_options());
  const auto resumed = ckpt.restore(state);
  train(net, optimizer, 3);
  ckpt.save(state, resumed ? resumed->step + 3 : 3);
}

}  // namespace
}  // namespace test
