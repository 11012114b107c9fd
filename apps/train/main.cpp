// A language model that trains under mpirun, and resumes on any number of ranks. This file has all
// of its checkpoint code.
#include <ATen/Parallel.h>
#include <fmt/format.h>
#include <torch/optim/adamw.h>
#include <torch/optim/schedulers/step_lr.h>
#include <torch/utils.h>

#include <shardkeep/torch.hpp>

#include "../common/mpi_program.hpp"
#include "../common/same_model.hpp"
#include "data_parallel.hpp"
#include "text.hpp"

namespace sk = shardkeep;

namespace train {
namespace {

/// The settings that the weights make sense with.
sk::Json shape_of(const ModelSize& size) {
  return {{"layers", size.layers},
          {"width", size.width},
          {"heads", size.heads},
          {"context", size.context}};
}

sk::Json config_of(const Settings& settings) {
  sk::Json config = shape_of(settings.size);
  config.update({{"batch", settings.batch}, {"dropout", settings.size.dropout}});
  return config;
}

/// Only the restore knows which save it takes, and another count of heads changes no tensor's
/// shape.
std::optional<sk::Restored> restore_same_model(sk::Checkpointer& ckpt, const sk::State& state,
                                               const Settings& settings) {
  std::optional<sk::Restored> resumed;
  try {
    resumed = ckpt.restore(state, {.init_from = settings.init_from});
  } catch (const sk::Error& error) {
    if (error.kind() != sk::ErrorKind::mismatch) throw;
    // The flag says more than the tensors that it has changed.
    if (const auto info = ckpt.info()) common::require_same(info->config, shape_of(settings.size));
    throw;
  }
  if (resumed) common::require_same(resumed->config, shape_of(settings.size));
  return resumed;
}

int train(const Settings& settings, int rank, int ranks) {
  std::string bytes = load_text(settings.text, settings.size.context);
  const auto context = settings.size.context;
  const auto sequences = torch::from_blob(bytes.data(), {std::ssize(bytes)}, torch::kByte)
                             .unfold(0, context + 1, context);
  sk::Sampler sampler(sequences.size(0), settings.seed);

  at::set_num_threads(settings.threads);
  torch::manual_seed(settings.seed);  // The same weights on all ranks,
  DataParallel parallel(MPI_COMM_WORLD, settings.size, settings.shard);
  torch::manual_seed(settings.seed + 1 + rank);  // and different dropout.
  Transformer& model = parallel.model();
  torch::optim::AdamW optimizer(parallel.trained(), settings.learning_rate);
  torch::optim::StepLR scheduler(optimizer, 100, 0.95);

  sk::Checkpointer ckpt(MPI_COMM_WORLD, settings.dir,
                        {.every = settings.every,
                         .keep = settings.keep,
                         .stop = settings.stop,
                         .config = config_of(settings),
                         .plots = settings.plots,
                         .background = settings.background,
                         .incremental = settings.incremental,
                         .transfer = settings.transfer,
                         .save_to = settings.save_to,
                         .load_from = settings.load_from,
                         .lease_seconds = settings.lease_seconds,
                         .local = settings.local});
  sk::State state;
  state.add("model", model,
            {{"*", settings.shard == Shard::rows ? sk::split(0) : sk::replicated()}});
  sk::Weights flat;
  if (settings.shard == Shard::flat) {
    flat = sk::flat_buffer(model, parallel.flat_shard(), parallel.flat_begin());
    state.add("optimizer", optimizer, flat);
  } else {
    state.add("optimizer", optimizer, model);
  }
  state.add("scheduler", scheduler);
  state.add("sampler", sampler);
  state.add("rng", sk::rng());

  const auto resumed = restore_same_model(ckpt, state, settings);

  for (auto step = resumed ? resumed->step + 1 : 1; step <= settings.steps; ++step) {
    const auto predicted = sampler.next_size(settings.batch) * context;
    const auto mine = torch::tensor(sampler.next(settings.batch, rank, ranks), torch::kLong);
    const double loss =
        parallel.backward(sequences.index_select(0, mine).to(torch::kLong), predicted);
    ckpt.fence();  // Only --overlap needs it.
    parallel.update(optimizer);
    scheduler.step();
    if (rank == 0 && step % settings.log_every == 0)
      fmt::println("step {} loss {:.4f}", step, loss);
    const auto stepped = ckpt.step(state, step, {{"loss", loss}}, {.epoch = sampler.epoch()});
    if (stepped.stop && step < settings.steps) return stepped.exit_code;
  }
  ckpt.finish(state);
  return 0;
}

}  // namespace
}  // namespace train

int main(int argc, char** argv) {
  std::optional<train::Settings> settings;
  return common::run_mpi_program(
      argc, argv, "shardkeep-train",
      "Trains a byte-level transformer under mpirun, and resumes when --dir has a version.",
      [&](CLI::App& app) { train::add_flags(app, settings.emplace()); },
      [&](int rank, int ranks) { return train::train(settings.value(), rank, ranks); });
}
