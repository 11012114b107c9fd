// Heat spreads through a plate, of which each rank has some rows. It needs MPI, and no LibTorch.
// The result is the same, bit for bit, however often the job is resumed and on however many ranks.
//
//   mpirun -n 4 heat RUN STEPS
#include <algorithm>
#include <iostream>
#include <vector>

#include <shardkeep/shardkeep.hpp>

namespace sk = shardkeep;

namespace {

constexpr std::int64_t size = 128;

/// `cells` has this rank's rows, between one row of each neighbour.
void advance(std::vector<double>& cells, std::int64_t rows, int above, int below) {
  const auto pass = [&](std::int64_t from, int to_rank, std::int64_t into, int from_rank) {
    MPI_Sendrecv(&cells[from * size], size, MPI_DOUBLE, to_rank, 0, &cells[into * size], size,
                 MPI_DOUBLE, from_rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  };
  pass(1, above, rows + 1, below);
  pass(rows, below, 0, above);
  const std::vector<double> old = cells;
  for (std::int64_t row = 1; row <= rows; ++row) {
    for (std::int64_t at = row * size + 1; at < (row + 1) * size - 1; ++at)
      cells[at] = (old[at - size] + old[at + size] + old[at - 1] + old[at + 1]) / 4;
  }
}

void simulate(const std::string& run, std::int64_t steps, int rank, int ranks) {
  const std::int64_t rows = size * (rank + 1) / ranks - size * rank / ranks;
  std::vector<double> cells((rows + 2) * size);
  if (rank == 0) std::fill_n(cells.begin(), size, 100);  // The top edge is kept hot.

  sk::State state;
  state.add("heat", sk::host_tensor(&cells[size], sk::DType::float64, {rows, size}), sk::split(0));
  state.describe("heat", {{"units", "K"}});

  sk::Checkpointer ckpt(MPI_COMM_WORLD, run, {.every = {.steps = 100}, .keep = {.last = 2}});
  const auto resumed = ckpt.restore(state);
  for (auto step = resumed ? resumed->step + 1 : 1; step <= steps; ++step) {
    advance(cells, rows, rank > 0 ? rank - 1 : MPI_PROC_NULL,
            rank + 1 < ranks ? rank + 1 : MPI_PROC_NULL);
    if (ckpt.step(state, step, {{"near the edge", cells[size + size / 2]}}).stop) break;
  }
  ckpt.finish(state);
}

}  // namespace

int main(int argc, char** argv) {
  int provided = 0;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &provided);
  int rank = 0;
  int ranks = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  try {
    if (argc != 3 || ranks > size)
      throw std::invalid_argument("usage: heat RUN STEPS, on up to 128 ranks");
    simulate(argv[1], std::stoll(argv[2]), rank, ranks);
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    MPI_Abort(MPI_COMM_WORLD, 1);
  }
  MPI_Finalize();
}
