#include "torch/support.hpp"

namespace test {
namespace {

namespace optim = torch::optim;

sk::State training_state(Net& net, optim::Optimizer& optimizer) {
  sk::State state;
  state.add("model", net);
  state.add("optimizer", optimizer, net);
  return state;
}

TEST_CASE("Adam restores into an optimizer that has never stepped, and trains on alike") {
  Net net(1, false);
  optim::Adam optimizer(net.parameters(), optim::AdamOptions(0.01).amsgrad(true));
  train(net, optimizer, 3);
  const TempRun run;
  save_once(run, training_state(net, optimizer));

  Net resumed(2, false);
  optim::Adam fresh(resumed.parameters());
  read_into(run, training_state(resumed, fresh));
  train(net, optimizer, 3);
  train(resumed, fresh, 3);
  REQUIRE(resumed.equals(net));

  optim::AdamW other(resumed.parameters());
  require_shared_error(sk::ErrorKind::mismatch, {"saved from Adam", "AdamW"},
                       [&] { read_into(run, training_state(resumed, other)); });
}

}  // namespace
}  // namespace test
