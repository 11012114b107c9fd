// Background saves, with the I/O thread held back from outside.
#include <catch2/generators/catch_generators.hpp>
#include "base/write_watch.hpp"
#include "support/claim.hpp"
#include "support/counting.hpp"
#include "support/log.hpp"

namespace test {
namespace {

using namespace std::chrono_literals;
using Kind = sk::ErrorKind;

TEST_CASE_METHOD(Counting,
                 "a background save is isolated from later changes, and nothing happens early") {
  options.keep.last = 1;
  for (const Layout layout : all_layouts)
    sample.add(std::to_string(sample.parts.size()), {21, 33}, layout);
  auto ckpt = open();
  ckpt.save(state, 1);

  holding_back = true;
  sample.fill(2);
  counter.json = 2;
  sk::Json metrics{{"loss", 2}};
  ckpt.save_async(state, 2, metrics);
  metrics["loss"] = 0;
  train(ckpt, 3, 6);
  idle_barrier();  // The application's communicator is free.
  REQUIRE(sk::Run(run).info().version == 1);
  REQUIRE_FALSE(fs::exists(run / "stats.jsonl"));
  REQUIRE(versions_in(run) == Versions{1});
  idle_barrier();

  holding_back = false;
  REQUIRE(ckpt.wait() == 2);
  REQUIRE(versions_in(run) == Versions{2});
  REQUIRE(logged_steps(run) == Steps{2});
  REQUIRE(read_into(run, state).metrics["loss"] == 2);
  REQUIRE((sample.holds(2) && counter.json == 2));
}

TEST_CASE_METHOD(
    Counting, "a background error comes out of the same step on all ranks, or of wait or close") {
  options.log.level = sk::LogLevel::off;
  auto ckpt = open();
  mkdir_fails = true;
  ckpt.save_async(state, 1);
  std::int64_t step = 1;
  require_shared_error(Kind::io, {"No space left", "rank 0"}, [&] {
    for (;; std::this_thread::sleep_for(100us)) ckpt.step(state, ++step);
  });
  REQUIRE(from_rank_0(std::to_string(step)) == std::to_string(step));

  ckpt.save_async(state, ++step);
  require_shared_error(Kind::io, {"No space left"}, [&] { ckpt.wait(); });
  mkdir_fails = false;
  ckpt.finish(state);
  REQUIRE(saved_steps() == Steps{step});

  mkdir_fails = true;
  ckpt.save_async(state, ++step);
  require_shared_error(Kind::io, {"No space left"}, [&] { ckpt.close(); });
  mkdir_fails = false;
}

TEST_CASE_METHOD(Counting, "above the staging cap a save streams, and is still isolated") {
  for (const Layout layout : all_layouts)
    sample.add(std::to_string(sample.parts.size()), {40, 33}, layout);
  options.save_without_restore = true;
  for (const std::int64_t cap : {0, 3000, 9000}) {
    options.background.staging_cap_bytes = cap;
    options.incremental.enabled = cap == 3000;
    auto ckpt = open();
    sample.fill(static_cast<int>(cap));
    holding_back = true;
    const std::jthread release([] {
      std::this_thread::sleep_for(30ms);
      holding_back = false;
    });
    ckpt.save_async(state, 1);
    if (cap == 0 && rank_in() == 0) REQUIRE_FALSE(holding_back);
    sample.fill(1);
    ckpt.close();
    read_into(run, state);
    REQUIRE(sample.holds(static_cast<int>(cap)));
  }
}

/// A tensor that cannot be read until it is let go, and a buffer.
struct Overlapping : Counting {
  struct Gated : sk::Piece {
    void read(std::int64_t, std::span<std::byte> out) override {
      while (!open) std::this_thread::sleep_for(1ms);
      out[0] = value;
    }
    void write(std::int64_t, std::span<const std::byte> in) override { value = in[0]; }
    std::atomic<bool> open = true;
    std::byte value{1};
  };

  Overlapping() {
    options.background.overlap = true;
    options.log.level = sk::LogLevel::off;
    state.add("gated", [this](sk::Entries& entries) {
      entries.tensor({"weight", sk::split(0)},
                     {sk::DType::uint8, {1}, gated, [this] { return revision; }});
      entries.tensor({.name = "mean", .buffer = true},
                     sk::host_tensor(&mean, sk::DType::int32, {}));
    });
  }

  std::shared_ptr<Gated> gated = std::make_shared<Gated>();
  std::int64_t revision = 0;
  std::int32_t mean = 1;
};

TEST_CASE_METHOD(Overlapping,
                 "overlapped capture returns at once, and the fence waits for the copy") {
  auto ckpt = open();
  gated->open = false;
  ckpt.save_async(state, 1);
  mean = 2;
  counter.json = 2;
  const std::jthread release([&] {
    std::this_thread::sleep_for(30ms);
    gated->open = true;
  });
  ckpt.fence();
  REQUIRE(gated->open);
  gated->value = std::byte{2};
  ++revision;
  ckpt.step(state, 2);
  ckpt.restore(state);
  REQUIRE((gated->value == std::byte{1} && mean == 1 && counter.json == 0));
}

TEST_CASE_METHOD(Overlapping,
                 "a save fails if one rank misses the fence, or changes a tensor before it") {
  auto ckpt = open();
  const bool last = rank_in() == size_of() - 1;
  ckpt.save_async(state, 1);
  if (!last) ckpt.fence();
  require_shared_error(Kind::misuse, {"fence() was not called"}, [&] {
    ckpt.step(state, 2);
    ckpt.wait();
  });
  ckpt.save_async(state, 3);
  if (last) ++revision;
  ckpt.fence();
  require_shared_error(Kind::misuse, {"gated/weight", "changed"}, [&] { ckpt.wait(); });
  REQUIRE_FALSE(ckpt.has_checkpoint());
}

TEST_CASE_METHOD(Overlapping, "a raw write before the fence fails the save, or is not in it") {
  std::vector<std::int32_t> raw(100'000);
  state.add("raw", [&](sk::Entries& entries) {
    entries.tensor({"x", sk::split(0)}, sk::host_tensor(raw.data(), sk::DType::int32, {100'000}));
  });
  const bool is_watched = sk::WriteWatch::start({std::as_bytes(std::span(raw))}) != nullptr;
  auto ckpt = open();
  gated->open = !is_watched;
  ckpt.save_async(state, 1);
  raw[GENERATE(0, 50'000)] = 1;
  gated->open = true;
  if (is_watched) {
    require_shared_error(Kind::misuse, {"raw/x", "changed"}, [&] { ckpt.wait(); });
  } else {
    ckpt.restore(state);
    REQUIRE(std::ranges::max(raw) == 0);
  }
}

TEST_CASE_METHOD(Counting, "two Checkpointers save in the background at once") {
  const TempRun other_run;
  auto one = open();
  sk::Checkpointer other(MPI_COMM_WORLD, other_run, options);
  for (int step = 1; step <= 5; ++step) {
    sample.fill(step);
    one.save_async(state, step);
    other.save_async(state, step);
  }
  REQUIRE((one.wait() == 5 && other.wait() == 5));
  REQUIRE(sk::Run(run).diff("", {other_run}).empty());
}

TEST_CASE_METHOD(Counting, "without MPI_THREAD_MULTIPLE saves block, which is said once",
                 "[.one-thread]") {
  options.log.level = sk::LogLevel::warning;
  const std::string log = log_of([&] {
    auto ckpt = open();
    for (int step = 1; step <= 3; ++step) {
      ckpt.save_async(state, step);
      REQUIRE(sk::Run(run).info().step >= step);
    }
    std::mutex mutex;
    require_shared_error(Kind::misuse, {"MPI_THREAD_MULTIPLE"},
                         [&] { sk::PeriodicSaver(std::move(ckpt), state, mutex, 1s); });
  });
  REQUIRE(std::ranges::count(log, '\n') == (rank_in() == 0 ? 1 : 0));
  if (rank_in() == 0) REQUIRE_THAT(log, ContainsSubstring("saves block"));
}

}  // namespace
}  // namespace test
