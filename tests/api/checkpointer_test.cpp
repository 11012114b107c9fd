#include "support/job.hpp"

namespace test {
namespace {

using Kind = sk::ErrorKind;

struct Job {
  Job() { sample.add_assorted(Layout::rows); }

  TempRun run;
  Sample sample{MPI_COMM_WORLD};
  sk::State state = sample.state();
};

TEST_CASE_METHOD(Job, "a run that has never saved restores nothing, and is no error") {
  REQUIRE_FALSE(sk::Reader(MPI_COMM_WORLD, run).restore(state));
  REQUIRE_FALSE(fs::exists(run));
  for (int opened = 0; opened < 2; ++opened) {
    sk::Checkpointer ckpt(MPI_COMM_WORLD, run, small_options());
    REQUIRE_FALSE(ckpt.has_checkpoint());
    REQUIRE_FALSE(ckpt.restore(state));
  }
  require_shared_error(Kind::absent, {"no checkpoint"}, [&] { read_into(run.at("1"), state); });
}

TEST_CASE_METHOD(Job, "an unreadable run is an error and never a fresh start") {
  save_once(run, state);
  on_rank_0([&] { fs::remove_all(run.version(1)); });
  sk::Checkpointer ckpt(MPI_COMM_WORLD, run, small_options());
  require_shared_error(Kind::damaged, {"manifest.json", "missing"}, [&] { ckpt.restore(state); });
}

TEST_CASE_METHOD(Job, "the last versions are kept, and a switch rolls back") {
  auto options = small_options();
  options.keep.last = 2;
  options.config = {{"width", 8}};
  sk::Checkpointer ckpt(MPI_COMM_WORLD, run, options);
  for (int step = 1; step <= 4; ++step) {
    sample.fill(step);
    REQUIRE(ckpt.save(state, 10L * step, {{"loss", 1.0 / step}}) == step);
  }
  REQUIRE(versions_in(run) == Versions{3, 4});
  require_shared_error(Kind::absent, {"no version 2"}, [&] { ckpt.switch_to(2); });

  ckpt.switch_to(3);
  const sk::Restored restored = ckpt.restore(state).value_or(sk::Restored{});
  REQUIRE(sample.holds(3));
  REQUIRE(restored.step == 30);
  REQUIRE(restored.metrics["loss"] == 1.0 / 3);
  REQUIRE(restored.config == options.config);
  REQUIRE(ckpt.save(state, 31) == 5);
  REQUIRE(versions_in(run) == Versions{3, 5});
  ckpt.close();
  require_error(Kind::misuse, {"closed"}, [&] { ckpt.save(state, 32); });
}

TEST_CASE_METHOD(Job, "state that appears later is saved") {
  sk::Checkpointer ckpt(MPI_COMM_WORLD, run, small_options());
  ckpt.save(state, 1);
  sample.add("late", {9}, Layout::one_rank).fill(2);
  ckpt.save(state, 2);
  sample.fill(3);
  REQUIRE(read_into(run, state).loaded.size() == 8);
  REQUIRE(sample.holds(2));
}

TEST_CASE("one error lists every key that does not fit, before a tensor is touched") {
  const TempRun run;
  Sample saved(MPI_COMM_WORLD);
  saved.add("same", {8}, Layout::rows).add("gone", {8}, Layout::rows);
  saved.add("shape", {8}, Layout::rows).add("dtype", {8}, Layout::rows);
  save_once(run, saved.fill(1).state());

  Sample wanted(MPI_COMM_WORLD);
  wanted.add("same", {8}, Layout::rows).add("new", {8}, Layout::one_rank);
  wanted.add("shape", {9}, Layout::rows).add("dtype", {8}, Layout::rows, sk::DType::int32);
  require_shared_error(Kind::mismatch,
                       {"missing: model/new", "unexpected: model/gone",
                        "model/shape: stored as float32 [8], and the state has float32 [9]",
                        "model/dtype: stored as float32 [8], and the state has int32 [8]"},
                       [&] { read_into(run, wanted.fill(2).state()); });
  REQUIRE(wanted.holds(2));
}

TEST_CASE_METHOD(Job, "a writer misses a stored component, and a reader passes over it") {
  Value counter{7};
  sk::State more = sample.state();
  more.add("counter", counter);
  save_once(run, more);
  REQUIRE(read_into(run, state).skipped == std::vector<std::string>{"counter/state"});
  sk::Checkpointer ckpt(MPI_COMM_WORLD, run, small_options());
  require_shared_error(Kind::mismatch, {"unexpected: counter/state"}, [&] { ckpt.restore(state); });
}

TEST_CASE_METHOD(Job, "a flipped bit is found by restore and by verify, with its tensor") {
  sample.fill(1);
  save_once(run, state);
  REQUIRE(sk::Reader(MPI_COMM_WORLD, run).verify().damage.empty());
  const sk::TensorInfo tensor = *sk::Run(run).info().find({"model", "matrix"});
  on_rank_0(
      [&] { flip_bit(run.version(1) / "model.h5", tensor.offset_bytes + tensor.bytes() - 1); });

  require_shared_error(Kind::damaged, {"model.h5", "model/matrix", "checksum", "unspecified"},
                       [&] { read_into(run.at("1"), state); });
  const auto damage = sk::Reader(MPI_COMM_WORLD, run).verify().damage;
  REQUIRE(damage.size() == 1);
  REQUIRE(damage[0].tensor == "model/matrix");
}

TEST_CASE_METHOD(Job, "ranks that disagree are refused before a file exists") {
  if (size_of() == 1) SKIP("it needs several ranks");
  sk::Checkpointer ckpt(MPI_COMM_WORLD, run, small_options());
  const bool odd_one = rank_in() == 1;
  const auto refused = [&](const std::vector<std::string>& words, const sk::State& bad,
                           int step = 1) {
    require_shared_error(Kind::misuse, words, [&] { ckpt.save(bad, step); });
    REQUIRE(fs::is_empty(run / "versions"));
  };
  refused({"step 1", "step 2"}, state, odd_one ? 2 : 1);
  refused({"model/x", "[3]", "[4]"},
          Sample(MPI_COMM_WORLD).add("x", {odd_one ? 3 : 4}, Layout::replicated).state());
  refused({"model/x", "int8", "uint8"},
          Sample(MPI_COMM_WORLD)
              .add("x", {4}, Layout::rows, odd_one ? sk::DType::int8 : sk::DType::uint8)
              .state());
  refused({"model/x", "gap"},
          Sample(MPI_COMM_WORLD).add(odd_one ? "y" : "x", {40}, Layout::flat).state());
  refused(
      {"model/x", "overlaps"},
      Sample(MPI_COMM_WORLD).add("x", {40}, odd_one ? Layout::replicated : Layout::flat).state());
  Value rank{rank_in()};
  sk::State differing;
  differing.add("counter", rank);
  refused({"counter/state", "per_rank"}, differing);
  sk::State typo;
  typo.add("model", sample.component(), {{"matrx", sk::split(0)}});
  refused({"model/matrx", "matches no name"}, typo);
  require_shared_error(Kind::misuse, {"restore", "save"},
                       [&] { odd_one ? (void)ckpt.restore(state) : (void)ckpt.save(state, 1); });
  REQUIRE(ckpt.save(state, 1) == 1);
}

TEST_CASE_METHOD(Job, "one rank's failure in the middle of a save is every rank's error") {
  struct Failing : sk::Piece {
    void read(std::int64_t, std::span<std::byte>) override { throw std::runtime_error("no luck"); }
    void write(std::int64_t, std::span<const std::byte>) override {}
  };
  sk::State failing = sample.state();
  failing.add("extra", [](sk::Entries& entries) {
    if (rank_in() == size_of() - 1)
      entries.tensor("x", {sk::DType::uint8, {9}, std::make_shared<Failing>()});
  });
  sk::Checkpointer ckpt(MPI_COMM_WORLD, run, small_options());
  ckpt.save(state, 1);
  const auto error =
      require_shared_error(Kind::misuse, {"no luck", "extra/x"}, [&] { ckpt.save(failing, 2); });
  REQUIRE(error.site().rank == size_of() - 1);
  idle_barrier();
  REQUIRE(std::distance(fs::directory_iterator(run / "versions"), {}) == 1);
  REQUIRE(ckpt.save(state, 2) == 3);
}

TEST_CASE("bad options are refused before the folder is made") {
  const TempRun run;
  for (const sk::Options& options :
       {sk::Options{.keep = {.last = 0}}, sk::Options{.transfer = {.budget_bytes = 100}},
        sk::Options{.transfer = {.block_bytes = 1000}}}) {
    require_shared_error(Kind::misuse, {"open"},
                         [&] { sk::Checkpointer(MPI_COMM_WORLD, run, options); });
  }
  if (size_of() > 1) {
    require_shared_error(Kind::misuse, {"block 64", "block 128"}, [&] {
      sk::Checkpointer(MPI_COMM_WORLD, run,
                       {.transfer = {.block_bytes = rank_in() == 0 ? 64 : 128}});
    });
  }
  REQUIRE_FALSE(fs::exists(run));
}

TEST_CASE("per-rank tensors and values come back to their ranks") {
  std::vector<std::int32_t> numbers(rank_in() + 1, rank_in());
  Value value{{{"rank", rank_in()}}};
  sk::State state;
  state.add("value", value, {{"*", sk::per_rank()}});
  state.add("tensor",
            [&](sk::Entries& entries) {
              entries.tensor(
                  "x", sk::host_tensor(numbers.data(), sk::DType::int32, {std::ssize(numbers)}));
            },
            {{"x", sk::per_rank()}});
  const TempRun run;
  save_once(run, state);
  std::ranges::fill(numbers, -1);
  value.json = nullptr;
  read_into(run, state);
  REQUIRE(numbers == std::vector<std::int32_t>(rank_in() + 1, rank_in()));
  REQUIRE(value.json["rank"] == rank_in());
}

}  // namespace
}  // namespace test
