// Adds one to a number that is kept in the run folder that it is given, and prints it.
#include <iostream>

#include <shardkeep/shardkeep.hpp>

namespace sk = shardkeep;

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  try {
    std::int32_t count = 0;
    sk::State state;
    state.add("model", [&](sk::Entries& entries) {
      entries.tensor("count", sk::host_tensor(&count, sk::DType::int32, {}));
    });
    sk::Checkpointer ckpt(MPI_COMM_WORLD, argv[1]);
    ckpt.restore(state);
    ++count;
    ckpt.save(state, count);
    std::cout << count << '\n';
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    MPI_Abort(MPI_COMM_WORLD, 1);
  }
  MPI_Finalize();
}
