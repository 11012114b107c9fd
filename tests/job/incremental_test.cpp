#include "support/counting.hpp"

namespace test {
namespace {

/// Ten tensors, of which `train_tensors` changes the first few.
struct Incremental {
  Incremental() {
    options.incremental.enabled = true;
    options.keep.last = 2;
    for (int i = 0; i < 10; ++i) {
      const std::string name = "t" + std::to_string(i);
      samples.emplace_back(MPI_COMM_WORLD)
          .add(name, {64, 64}, all_layouts[i % all_layouts.size()])
          .fill(0);
    }
    state.add("model", [this](sk::Entries& entries) {
      for (Sample& sample : samples) sample.component()(entries);
    });
  }

  sk::Version save(sk::Checkpointer& ckpt, int changed) {
    ++step;
    for (int i = 0; i < changed; ++i) samples[i].fill(generations[i] = step);
    ckpt.save_async(state, step);
    return ckpt.wait().value();
  }

  /// How many tensors the current version wrote itself. It must also restore exactly.
  int written() {
    for (Sample& sample : samples) sample.fill(-1);
    read_into(run, state);
    for (int i = 0; i < 10; ++i) REQUIRE(samples[i].holds(generations[i]));
    REQUIRE(sk::Reader(MPI_COMM_WORLD, run).verify().damage.empty());
    return static_cast<int>(
        std::ranges::count(sk::Run(run).info().tensors, "model.h5", &sk::TensorInfo::file));
  }

  TempRun run;
  sk::Options options = small_options();
  std::deque<Sample> samples;
  std::array<int, 10> generations{};
  int step = 0;
  sk::State state;
};

TEST_CASE_METHOD(
    Incremental,
    "unchanged tensors are linked, any version can go, and all is rewritten now and then") {
  options.incremental.full_every = 5;
  std::vector<int> counts;
  for (const int changed : {0, 1, 1, 0, 2, 1, 1}) {
    sk::Checkpointer ckpt(MPI_COMM_WORLD, run, options);
    ckpt.restore(state);
    save(ckpt, changed);
    counts.push_back(written());
    ckpt.close();
  }
  REQUIRE(counts == std::vector{10, 1, 1, 0, 2, 10, 1});
  const std::string linked = "model." + sk::Run(run).info("6").id + ".h5";
  REQUIRE(fs::equivalent(run.version(6) / "model.h5", run.version(7) / linked));
}

TEST_CASE_METHOD(Incremental, "a file that is mostly dead is not linked") {
  sk::Checkpointer ckpt(MPI_COMM_WORLD, run, options);
  save(ckpt, 0);
  save(ckpt, 6);
  REQUIRE(written() == 10);
}

TEST_CASE_METHOD(Incremental, "a damaged file is not linked") {
  sk::Checkpointer ckpt(MPI_COMM_WORLD, run, options);
  save(ckpt, 0);
  const auto offset = sk::Run(run).info().tensors.back().offset_bytes;
  on_rank_0([&] { flip_bit(run.version(1) / "model.h5", offset); });
  save(ckpt, 1);
  REQUIRE(written() == 10);
}

TEST_CASE_METHOD(Incremental, "the same bytes under another dtype are written again") {
  sk::Checkpointer ckpt(MPI_COMM_WORLD, run, options);
  save(ckpt, 0);
  for (Part& part : samples[3].parts) part.dtype = sk::DType::int32;
  save(ckpt, 0);
  REQUIRE(written() == 1);
}

}  // namespace
}  // namespace test
