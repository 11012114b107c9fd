#include <algorithm>
#include <catch2/generators/catch_generators.hpp>

#include <shardkeep/formats.hpp>

#include "support/job.hpp"
#include "support/log.hpp"

namespace test {
namespace {

using Kind = sk::ErrorKind;
using Numbers = std::vector<std::int32_t>;

sk::LocalTensor tensor_of(Numbers& numbers) {
  return sk::host_tensor(numbers.data(), sk::DType::int32, {std::ssize(numbers)});
}

/// A replicated tensor of many blocks, its twin, and a buffer.
struct Replicas {
  TempRun run;
  Numbers weight = Numbers(1 << 16);
  Numbers mean{rank_in(), 5};
  Numbers appearing;
  sk::Placement placement;
  sk::Options options{.transfer = {.block_bytes = 4096}, .log = {sk::LogLevel::warning}};
  sk::State state;

  Replicas() {
    state.add("model", [this](sk::Entries& entries) {
      for (const char* name : {"weight", "tied"})
        entries.tensor({name, placement}, tensor_of(weight));
      entries.tensor({.name = "mean", .buffer = true}, tensor_of(mean));
      if (!appearing.empty()) entries.tensor("late", tensor_of(appearing));
    });
  }

  [[nodiscard]] sk::Checkpointer open() const { return {MPI_COMM_WORLD, run, options}; }

  void save_with_drift() {
    auto ckpt = open();
    ckpt.save(state, 1);
    weight[777] = rank_in() + 1;
    ckpt.save(state, 2);
  }

  void require_own_back(const std::function<void()>& restore) {
    const auto saved = std::tuple(weight, mean);
    std::ranges::fill(weight, -1);
    std::ranges::fill(mean, -1);
    restore();
    REQUIRE((std::tie(weight, mean) == saved));
  }
};

TEST_CASE_METHOD(Replicas, "each rank gets its own back once one element has drifted") {
  if (size_of() == 1) SKIP("it needs several ranks");
  options.background.overlap = GENERATE(false, true);
  options.incremental.enabled = options.background.overlap;
  auto ckpt = open();
  ckpt.save(state, 1);
  const std::string said = log_of([&] {
    for (int step = 2; step < 4; ++step) {
      weight[20'000L * step] = rank_in() == size_of() - 1 ? step : 0;
      ckpt.save_async(state, step).wait();
      require_own_back([&] { read_into(run, state); });
    }
  });
  Numbers lowest(weight.size(), -1);
  sk::Run(run).open().read({"model", "tied"}, 0, std::as_writable_bytes(std::span(lowest)));
  REQUIRE((lowest == Numbers(weight.size())));
  if (rank_in() > 0) return;
  REQUIRE(said.find("model/weight") != std::string::npos);
  REQUIRE(said.find("model/mean") == std::string::npos);
  REQUIRE(said.find("drifted apart") == said.rfind("drifted apart"));
}

TEST_CASE_METHOD(Replicas, "a local save has each rank's replicas too") {
  if (size_of() == 1) SKIP("it needs several ranks");
  options.local = {.dir = run.parent_path() / "host", .every_steps = 1, .copies = 0};
  options.background.in_step = false;
  {
    auto ckpt = open();
    ckpt.step(state, 1);
    weight.back() = rank_in();
    REQUIRE(ckpt.step(state, 2).saving_locally);
  }
  require_own_back([&] { REQUIRE(open().restore(state).value().local); });
}

TEST_CASE_METHOD(Replicas, "replicas of a part come back to their ranks, and not to others") {
  if (size_of() != 4) SKIP("it needs two holders for each half");
  const auto half = [&](int number) {
    const auto size = std::ssize(weight);
    return sk::boxes({2 * size}, {{.offset = {number * size}}});
  };
  placement = half(rank_in() % 2);
  save_with_drift();
  require_own_back([&] { read_into(run, state); });
  placement = half(rank_in() / 2);
  require_shared_error(Kind::mismatch, {"model/weight"}, [&] { read_into(run, state); });
  read_into(run, state, {.lowest_rank = true});
  REQUIRE(weight[777] == rank_in() / 2 + 1);
}

TEST_CASE_METHOD(Replicas, "a resize or an export takes the lowest rank's buffers, and no more") {
  if (size_of() == 1) SKIP("it needs several ranks");
  save_with_drift();
  on_ranks(size_of() - 1, [&](MPI_Comm comm) {
    mean = {-1, -1};
    require_error(Kind::mismatch, {"model/weight", "lowest_rank"},
                  [&] { read_into(run, state, {}, comm); });
    REQUIRE(mean[1] == -1);
    read_into(run.at("1"), state, {}, comm);
    REQUIRE(mean == Numbers{0, 5});
    read_into(run, state, {.lowest_rank = true}, comm);
    REQUIRE(weight[777] == 1);
  });
  on_rank_0([&] {
    const auto file = run.parent_path() / "model.safetensors";
    sk::export_version(sk::Run(run), "1", file);
    require_error(Kind::mismatch, {"model/weight", "--lowest-rank"},
                  [&] { sk::export_version(sk::Run(run), "2", file, {.force = true}); });
    sk::export_version(sk::Run(run), "2", file, {.force = true, .lowest_rank = true});
    weight[777] = 0;
    read_into(file, state, {}, MPI_COMM_SELF);
    REQUIRE(weight[777] == 1);
  });
}

TEST_CASE_METHOD(Replicas, "replicas that have become equal again restore on any ranks") {
  if (size_of() == 1) SKIP("it needs several ranks");
  save_with_drift();
  auto ckpt = open();
  ckpt.restore(state);
  ckpt.save(state, 3);
  weight[777] = 9;
  ckpt.save(state, 4);
  weight[777] = 0;
  on_ranks(1, [&](MPI_Comm comm) {
    read_into(run, state, {}, comm);
    REQUIRE(weight[777] == 9);
  });
}

TEST_CASE_METHOD(Replicas, "a resume vouches for replicas, and a new tensor has to prove itself") {
  if (size_of() == 1) SKIP("it needs several ranks");
  open().save(state, 1);
  auto ckpt = open();
  ckpt.restore(state);
  std::ranges::fill(weight, rank_in());
  ckpt.save(state, 2);
  require_own_back([&] { read_into(run, state); });
  appearing = {rank_in()};
  require_shared_error(Kind::misuse, {"model/late", "different bytes"},
                       [&] { ckpt.save(state, 3); });
}

TEST_CASE("an entry is taken from the ranks that give it the highest precedence") {
  const TempRun run;
  Numbers number{rank_in()};
  Numbers part{rank_in()};
  sk::State state;
  state.add("it", [&](sk::Entries& entries) {
    const int precedence = rank_in() == size_of() - 1 ? 0 : -1;
    entries.tensor({.name = "tensor", .precedence = precedence}, tensor_of(number));
    entries.tensor({.name = "parts", .placement = sk::split(0), .precedence = precedence},
                   tensor_of(part));
    entries.value({.name = "value", .precedence = precedence}, rank_in(), {});
  });
  save_once(run, state);
  part[0] = -1;
  read_into(run, state);
  REQUIRE(part[0] == rank_in());
  REQUIRE(number[0] == size_of() - 1);
  REQUIRE(sk::Run(run).info().values.at("it").at("value") == size_of() - 1);
}

}  // namespace
}  // namespace test
