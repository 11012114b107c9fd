#include <algorithm>

#include "support/job.hpp"
#include "support/log.hpp"

namespace test {
namespace {

/// A replicated tensor that is too large to be compared whole by a background save, and its twin.
struct Replicas {
  TempRun run;
  std::vector<std::int32_t> weight = std::vector<std::int32_t>(1 << 20);
  std::vector<std::int32_t> appearing;
  sk::State state;

  Replicas() {
    state.add("model", [this](sk::Entries& entries) {
      for (const char* name : {"weight", "tied"})
        entries.tensor(name,
                       sk::host_tensor(weight.data(), sk::DType::int32, {std::ssize(weight)}));
      if (!appearing.empty())
        entries.tensor("late", sk::host_tensor(appearing.data(), sk::DType::int32, {1}));
    });
  }

  [[nodiscard]] sk::Checkpointer open() const {
    return {
        MPI_COMM_WORLD, run, {.transfer = {.block_bytes = 4096}, .log = {sk::LogLevel::warning}}};
  }

  /// Each rank changes `count` elements in its own way. Returns what rank 0 has then.
  std::vector<std::int32_t> drift(std::int64_t first, std::int64_t count) {
    auto lowest = weight;
    std::fill_n(lowest.begin() + first, count, weight[first] + 1);
    std::fill_n(weight.begin() + first, count, weight[first] + 1 + rank_in());
    return lowest;
  }

  void require_stored(const std::vector<std::int32_t>& expected) const {
    for (const char* name : {"weight", "tied"}) {
      std::vector<std::int32_t> stored(expected.size());
      sk::Run(run).open().read({"model", name}, 0, std::as_writable_bytes(std::span(stored)));
      REQUIRE((stored == expected));
    }
  }
};

TEST_CASE_METHOD(Replicas, "replicas that drift apart are stored as the lowest rank has them") {
  if (size_of() == 1) SKIP("it needs several ranks");
  auto ckpt = open();
  ckpt.save(state, 1);
  const std::string said = log_of([&] {
    for (int step = 2; step < 4; ++step) {
      const auto lowest = drift(step == 2 ? 500'000 : 0, 16 << 10);
      ckpt.save_async(state, step);
      ckpt.wait();
      if (rank_in() == 0) require_stored(lowest);
      idle_barrier();
    }
  });
  if (rank_in() > 0) return;
  REQUIRE(said.find("drifted apart") != std::string::npos);
  REQUIRE(said.find("model/weight") != std::string::npos);
  REQUIRE(said.find("drifted apart") == said.rfind("drifted apart"));
}

TEST_CASE_METHOD(Replicas, "a blocking save of a small state notices one element that drifts") {
  if (size_of() == 1) SKIP("it needs several ranks");
  auto ckpt = open();
  ckpt.save(state, 1);
  const auto lowest = drift(777'777, 1);
  REQUIRE(log_of([&] { ckpt.save(state, 2); }).empty() == (rank_in() > 0));
  require_stored(lowest);
}

TEST_CASE_METHOD(Replicas, "a resume vouches for replicas, and a new tensor has to prove itself") {
  if (size_of() == 1) SKIP("it needs several ranks");
  open().save(state, 1);
  auto ckpt = open();
  ckpt.restore(state);
  const auto lowest = drift(0, std::ssize(weight));
  ckpt.save(state, 2);
  require_stored(lowest);
  appearing = {rank_in()};
  require_shared_error(sk::ErrorKind::misuse, {"model/late", "different bytes"},
                       [&] { ckpt.save(state, 3); });
}

}  // namespace
}  // namespace test
