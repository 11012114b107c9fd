// Data-parallel training with LibTorch. Stop it, and start it again on any number of ranks.
//
//   mpirun -n 4 trainer STEPS
#include <torch/nn/modules/linear.h>
#include <torch/optim/adam.h>
#include <torch/optim/schedulers/step_lr.h>

#include <iostream>

#include <shardkeep/torch.hpp>

namespace sk = shardkeep;

namespace {

int train(std::int64_t steps, int rank, int ranks) {
  torch::manual_seed(0);  // All ranks start with the same weights,
  torch::nn::Linear model(16, 1);
  torch::manual_seed(1 + rank);  // and draw their own data.
  torch::optim::Adam optimizer(model->parameters(), 0.02);
  torch::optim::StepLR scheduler(optimizer, 100, 0.9);

  const auto train_step = [&] {
    const auto inputs = torch::randn({32, 16});
    const auto loss = (model(inputs) - inputs.sum(1, true)).square().mean();
    optimizer.zero_grad();
    loss.backward();
    for (const auto& parameter : model->parameters()) {
      const auto gradient = parameter.grad().div_(ranks);
      MPI_Allreduce(MPI_IN_PLACE, gradient.data_ptr(), static_cast<int>(gradient.numel()),
                    MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
    }
    optimizer.step();
    scheduler.step();
    return loss.item<double>();
  };

  sk::Checkpointer ckpt(
      MPI_COMM_WORLD, "runs/cpp",
      {.every = {.steps = 100}, .keep = {.last = 3}, .stop = {.on_signal = true}});

  sk::State state;
  state.add("model", model);
  state.add("optimizer", optimizer, model);
  state.add("scheduler", scheduler);
  state.add("rng", sk::rng());

  const auto resumed = ckpt.restore(state);  // Empty if the run has never saved.
  for (auto step = resumed ? resumed->step + 1 : 1; step <= steps; ++step) {
    const double loss = train_step();
    const auto stepped = ckpt.step(state, step, {{"loss", loss}});  // Saves when a save is due.
    if (stepped.stop) return stepped.exit_code;
  }
  ckpt.finish(state);  // Saves the last step if it is unsaved, and waits.
  return 0;
}

}  // namespace

int main(int argc, char** argv) {
  int provided = 0;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &provided);  // For background saves.
  int rank = 0;
  int ranks = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  int exit_code = 1;
  try {
    exit_code = train(argc > 1 ? std::stoll(argv[1]) : 1000, rank, ranks);
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    MPI_Abort(MPI_COMM_WORLD, 1);
  }
  MPI_Finalize();
  return exit_code;
}
