// Resumes, warm starts, and per-rank state when the rank count changes.
#include <catch2/generators/catch_generators.hpp>
#include <set>

#include "support/counting.hpp"
#include "support/log.hpp"

namespace test {
namespace {

using Kind = sk::ErrorKind;
using Keys = std::vector<std::string>;

/// `base` is a run at step 50 with a model, a scheduler and a counter.
struct Starting : Counting {
  Starting() {
    state.add("scheduler", scheduler);
    sample.fill(50);
    counter.json = scheduler.json = 50;
    save_once(base, state, 50);
    sample.fill(0);
    counter.json = scheduler.json = 0;
  }

  sk::Restored start(const sk::State& target, sk::Load load, sk::Scope scope = sk::Scope::model) {
    return open().restore(target, {.init_from = {base, scope, std::move(load)}}).value();
  }

  TempRun base;
  Value scheduler;
};

TEST_CASE_METHOD(Starting, "a warm start loads the model, its scheduler too, or everything") {
  sk::Restored restored = start(state, {});
  REQUIRE((restored.origin == sk::Origin::warm_start && restored.step == 0));
  REQUIRE(restored.loaded == Keys{"model/columns", "model/rows"});
  REQUIRE(restored.skipped == Keys{"counter/state", "scheduler/state"});
  REQUIRE((sample.holds(50) && scheduler.json == 0));

  REQUIRE(start(state, {}, sk::Scope::model_and_scheduler).step == 0);
  REQUIRE((scheduler.json == 50 && counter.json == 0));

  REQUIRE(start(state, {}, sk::Scope::everything).step == 50);
  REQUIRE(counter.json == 50);
}

TEST_CASE_METHOD(Starting,
                 "a run's own version wins over init_from, which must exist if it is needed") {
  auto ckpt = open();
  for (const std::string& address : {base.string() + "-typo", base.at("9"), base.at("epoch_1")}) {
    require_shared_error(Kind::absent, {"init_from"},
                         [&] { ckpt.restore(state, {.init_from = {address}}); });
  }
  sample.fill(3);
  ckpt.save(state, 3);
  sample.fill(0);
  REQUIRE(ckpt.restore(state, {.init_from = {base}}).value().origin == sk::Origin::resumed);
  REQUIRE(sample.holds(3));
  require_shared_error(Kind::misuse, {"cannot skip"},
                       [&] { ckpt.restore(state, {.load = {.skip = {"*"}}}); });
}

TEST_CASE_METHOD(Starting, "missing keys are refused or reported, and components can be left out") {
  Sample other(MPI_COMM_WORLD);
  other.is_finite = true;
  other.add("rows", {20, 30}, Layout::flat).add("adapter", {4}, Layout::rows);
  require_shared_error(Kind::mismatch, {"model/adapter"}, [&] { start(other.state(), {}); });
  const sk::Restored restored = start(other.state(), {.strict = false});
  REQUIRE(restored.loaded == Keys{"model/rows"});
  REQUIRE(restored.missing == Keys{"model/adapter"});
  REQUIRE(restored.unexpected == Keys{"model/columns"});

  start(state, {.leave_out = {"model"}}, sk::Scope::everything);
  REQUIRE((sample.holds(0) && counter.json == 50));
  require_shared_error(Kind::misuse, {"optimiser"},
                       [&] { start(state, {.leave_out = {"optimiser"}}); });
  require_shared_error(Kind::mismatch, {"nothing"},
                       [&] { start(state, {.leave_out = {"model"}}); });
}

TEST_CASE_METHOD(Starting, "skipped tensors may change shape, and their blocks are not read") {
  const sk::TensorInfo head = *sk::Run(base).info().find({"model", "columns"});
  on_rank_0([&] { flip_bit(base.version(1) / "model.h5", head.offset_bytes); });
  Sample other(MPI_COMM_WORLD);
  other.is_finite = true;
  other.add("rows", {20, 30}, Layout::mesh).add("columns", {7}, Layout::rows);
  REQUIRE(start(other.state(), {.skip = {"model/col*"}}).loaded == Keys{"model/rows"});
  other.parts.pop_back();
  REQUIRE(other.holds(50));
}

TEST_CASE("names map both ways, and rename on load") {
  const sk::Names names(
      {{"{side}_operators.{idx}.{param}", "relations/{idx}/operator/{side}/{param}"}},
      sk::Unmatched::refuse);
  REQUIRE(names.to_own("relations/3/operator/lhs/real") == "lhs_operators.3.real");
  require_error(Kind::misuse, {"no name rule"},
                [&] { (void)names.to_stored("lhs_operators.3.a.b"); });
  require_error(Kind::misuse, {"different fields"}, [] { sk::Names({{"{a}", "{b}"}}); });
  REQUIRE(sk::Names({{"a.{x}", "b.{x}"}}).to_stored("a.c/d") == "a.c/d");

  const TempRun run;
  Sample sample(MPI_COMM_WORLD);
  sk::State state;
  state.add("model", sample.add("rhs_operators.0.imag", {9}, Layout::rows).fill(1).component(), {},
            names);
  save_once(run, state);
  REQUIRE(sk::Run(run).info().tensors.at(0).key.name == "relations/0/operator/rhs/imag");
  read_into(run, sample.fill(2).state(), {.rename = {{"model", names}}});
  REQUIRE(sample.holds(1));
}

TEST_CASE("when the rank count changes, survivors keep their streams and newcomers get new ones") {
  const TempRun run;
  const auto with_engine = [](std::mt19937_64& engine, const std::string& id = {}) {
    sk::State state;
    state.add("rng", sk::rng(engine, id));
    return state;
  };
  std::mt19937_64 saved(7);
  saved.discard(rank_in() + 1);
  on_ranks(1, [&](MPI_Comm comm) { save_once(run, with_engine(saved), 1, comm); });

  std::mt19937_64 first(rank_in());
  std::mt19937_64 second(rank_in() + 100);
  REQUIRE(std::ssize(read_into(run, with_engine(first)).started) == size_of() - 1);
  read_into(run, with_engine(second));
  REQUIRE(first == second);
  REQUIRE((first == saved) == (rank_in() == 0));
  std::vector<std::uint64_t> draws(size_of());
  const std::uint64_t mine = first();
  MPI_Allgather(&mine, 1, MPI_UINT64_T, draws.data(), 1, MPI_UINT64_T, MPI_COMM_WORLD);
  REQUIRE(std::set(draws.begin(), draws.end()).size() == draws.size());

  const TempRun wide;
  save_once(wide, with_engine(saved));
  on_ranks(1, [&](MPI_Comm comm) {
    REQUIRE(std::ssize(read_into(wide, with_engine(first), {}, comm).dropped) == size_of() - 1);
    REQUIRE(first == saved);
  });

  const TempRun keyed;
  on_ranks(1, [&](MPI_Comm comm) {
    save_once(keyed, with_engine(first = std::mt19937_64(5), "replica"), 1, comm);
  });
  REQUIRE(read_into(keyed, with_engine(second, "replica")).started.empty());
  REQUIRE(second == std::mt19937_64(5));
}

TEST_CASE("ranks that are seeded alike draw alike after the job has grown") {
  if (size_of() < 3) SKIP("it needs two ranks and a new one");
  const TempRun run;
  std::mt19937_64 engine;
  sk::State state;
  state.add("rng", sk::rng(engine));
  // The seeds of all ranks at the save and at the restore, and which ranks then agree.
  using Seeds = std::array<int, 4>;
  constexpr Seeds alike{1, 1, 1, 1};
  constexpr Seeds apart{1, 2, 3, 4};
  constexpr Seeds pairs{1, 1, 2, 2};
  constexpr Seeds turns{1, 2, 1, 2};
  const auto [ranks, at_save, at_restore, groups] =
      GENERATE_COPY(table<int, Seeds, Seeds, Seeds>({{2, alike, alike, alike},
                                                     {1, alike, alike, alike},
                                                     {2, alike, apart, alike},
                                                     {2, apart, apart, apart},
                                                     {2, apart, alike, apart},
                                                     {2, turns, turns, turns},
                                                     {2, pairs, pairs, pairs},
                                                     {1, pairs, pairs, pairs}}));
  engine.seed(at_save.at(rank_in()));
  engine.discard(10);
  on_ranks(ranks, [&](MPI_Comm comm) { save_once(run, state, 1, comm); });
  engine.seed(at_restore.at(rank_in()));
  read_into(run, state);
  std::vector<std::uint64_t> draws(size_of());
  const std::uint64_t mine = engine();
  MPI_Allgather(&mine, 1, MPI_UINT64_T, draws.data(), 1, MPI_UINT64_T, MPI_COMM_WORLD);
  for (int rank = 0; rank < size_of(); ++rank)
    REQUIRE((draws[rank] == mine) == (groups.at(rank) == groups.at(rank_in())));
}

TEST_CASE("other per-rank values need a policy when the rank count changes") {
  if (size_of() == 1) SKIP("it needs several ranks");
  Value seen{10};
  const auto placed = [&](sk::PerRank policy) {
    sk::State state;
    state.add("seen", seen, {{"*", sk::per_rank(std::move(policy))}});
    return state;
  };
  const TempRun run;
  save_once(run, placed({}));
  on_ranks(1, [&](MPI_Comm comm) {
    require_error(Kind::mismatch, {"seen/state[1]", "policy"},
                  [&] { read_into(run, placed({}), {.strict = false}, comm); });
    const auto sum = [](const std::map<std::string, sk::Json>& all) {
      int total = 0;
      for (const auto& [id, value] : all) total += value.get<int>();
      return sk::Json(total);
    };
    read_into(run, placed({.merge = sum}), {}, comm);
    REQUIRE(seen.json == 10 * size_of());
  });
}

TEST_CASE("only rank 0 logs, unless all are asked to") {
  const auto logged = [](sk::Logging log) {
    const TempRun run;
    return log_of([&] {
             sk::Checkpointer(MPI_COMM_WORLD, run, {.log = log}).save({}, 1);
           }).find("saved step 1") != std::string::npos;
  };
  REQUIRE(logged({}) == (rank_in() == 0));
  REQUIRE(logged({.all_ranks = true}));
  REQUIRE_FALSE(logged({.level = sk::LogLevel::warning}));
}

}  // namespace
}  // namespace test
