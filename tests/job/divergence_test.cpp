#include <cmath>

#include "support/job.hpp"

namespace test {
namespace {

TEST_CASE("one NaN on the last rank marks the version, wherever its block is hashed") {
  for (const int axis : {0, 1}) {
    const TempRun run;
    sk::Options options = small_options();
    options.keep.last = 1;
    std::vector<float> weights(40L * 40, 1);
    sk::State state;
    state.add("model", [&](sk::Entries& entries) {
      entries.tensor({"w", sk::split(axis)},
                     sk::host_tensor(weights.data(), sk::DType::float32, {40, 40}));
    });
    sk::Checkpointer ckpt(MPI_COMM_WORLD, run, options);
    ckpt.save(state, 1);
    if (rank_in() == size_of() - 1) weights[777] = NAN;
    ckpt.save_async(state, 2);
    ckpt.save(state, 3);
    ckpt.close();
    REQUIRE(versions_in(run) == Versions{1, 3});
    REQUIRE(sk::Run(run).list()[0].diverged.empty());
    REQUIRE(sk::Run(run).list()[1].diverged == std::vector<std::string>{"model/w"});
  }
}

}  // namespace
}  // namespace test
