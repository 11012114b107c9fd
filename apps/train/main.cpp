// A language model that trains under mpirun, and resumes on any number of ranks. `train` has all
// of its checkpoint code.
#include <ATen/Parallel.h>
#include <fmt/format.h>
#include <torch/optim/adamw.h>
#include <torch/utils.h>

#include <cstdio>
#include <random>

#include <shardkeep/torch.hpp>

#include "data_parallel.hpp"
#include "text.hpp"

namespace sk = shardkeep;

namespace train {
namespace {

/// This rank's part of a step's sequences. Together they are the same at any rank count.
torch::Tensor sequences_of(const torch::Tensor& text, const Settings& settings, std::int64_t step,
                           int rank, int ranks) {
  std::mt19937_64 random(settings.seed * 1'000'003 + step);
  const auto windows = text.unfold(0, settings.size.context + 1, 1);
  std::vector<std::int64_t> mine;
  for (std::int64_t i = 0; i < settings.batch; ++i) {
    const auto start = static_cast<std::int64_t>(random() % windows.size(0));
    if (i % ranks == rank) mine.push_back(start);
  }
  return windows.index_select(0, torch::tensor(mine, torch::kLong)).to(torch::kLong);
}

sk::Json config_of(const Settings& settings) {
  return {{"layers", settings.size.layers}, {"width", settings.size.width},
          {"heads", settings.size.heads},   {"context", settings.size.context},
          {"batch", settings.batch},        {"seed", settings.seed}};
}

void train(const Settings& settings, int rank, int ranks) {
  std::string bytes = load_text(settings.text, settings.size.context);
  const auto text = torch::from_blob(bytes.data(), {std::ssize(bytes)}, torch::kByte);
  at::set_num_threads(settings.threads);
  torch::manual_seed(settings.seed);
  DataParallel parallel(MPI_COMM_WORLD, settings.size, settings.shard);
  Transformer& model = parallel.model();
  torch::optim::AdamW optimizer(parallel.trained(), settings.learning_rate);

  sk::Checkpointer ckpt(MPI_COMM_WORLD, settings.dir,
                        {.keep = {.last = settings.keep_last}, .config = config_of(settings)});
  sk::State state;
  sk::Weights flat;
  state.add("model", model,
            {{"*", settings.shard == Shard::rows ? sk::split(0) : sk::replicated()}});
  if (settings.shard == Shard::flat) {
    flat = sk::flat_buffer(model, parallel.flat_shard(), parallel.flat_begin());
    state.add("optimizer", optimizer, flat);
  } else {
    state.add("optimizer", optimizer, model);
  }

  const auto resumed = ckpt.restore(state);
  for (auto step = resumed ? resumed->step + 1 : 1; step <= settings.steps; ++step) {
    const double loss = parallel.step(optimizer, sequences_of(text, settings, step, rank, ranks),
                                      settings.batch * settings.size.context);
    if (rank == 0 && step % settings.log_every == 0)
      fmt::println("step {} loss {:.4f}", step, loss);
    if (step == settings.steps || (settings.save_every > 0 && step % settings.save_every == 0)) {
      ckpt.save(state, step, {{"loss", loss}});
    }
  }
  ckpt.close();
}

}  // namespace
}  // namespace train

int main(int argc, char** argv) {
  int provided = 0;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &provided);
  int rank = 0;
  int ranks = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  std::setvbuf(stdout, nullptr, _IOLBF, 0);

  int code = 0;
  try {
    train::Settings settings;
    if (const auto early = train::parse_flags(argc, argv, rank == 0, settings)) {
      code = *early;
    } else {
      train::train(settings, rank, ranks);
    }
  } catch (const sk::Error& error) {
    // Every rank has this error, so they can all leave in order.
    if (rank == 0) std::fprintf(stderr, "shardkeep-train: %s\n", error.what());
    code = 1;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "shardkeep-train: rank %d: %s\n", rank, error.what());
    MPI_Abort(MPI_COMM_WORLD, 1);
  }
  MPI_Finalize();
  return code;
}
