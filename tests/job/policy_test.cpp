// When `step` saves, and what goes with a save.
#include <cmath>
#include <csignal>

#include "support/counting.hpp"

namespace test {
namespace {

using namespace std::chrono_literals;
using Kind = sk::ErrorKind;

std::int64_t least_of(std::int64_t value) {
  MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_INT64_T, MPI_MIN, MPI_COMM_WORLD);
  return value;
}

TEST_CASE_METHOD(Counting, "step saves at multiples, and finish saves what is left") {
  options.every.steps = 4;
  auto ckpt = open();
  train(ckpt, 1, 10);
  ckpt.finish(state);
  ckpt.finish(state);
  REQUIRE(saved_steps() == Steps{4, 8, 10});
  for (const std::int64_t step : {11, 13, 15, 17}) ckpt.step(state, step);
  ckpt.finish(state);
  REQUIRE(saved_steps() == Steps{4, 8, 10, 13, 17});
}

TEST_CASE_METHOD(Counting, "timed saves fall on one step although the ranks run at their own pace",
                 "[consensus]") {
  options.every.seconds = 0.02;
  auto ckpt = open();
  Steps saving;
  for (std::int64_t step = 1; saving.size() < 3; ++step) {
    std::this_thread::sleep_for((step + rank_in()) % 3 * 2ms);
    if (ckpt.step(state, step).saving) saving.push_back(step);
  }
  ckpt.finish(state);
  REQUIRE(saved_steps() == saving);
}

TEST_CASE_METHOD(Counting, "a request from any rank takes effect on all at one later step",
                 "[consensus]") {
  const int delay = (size_of() > 1 ? 1 : 0) + (size_of() > 4 ? 1 : 0);
  auto ckpt = open();
  std::int64_t step = 0;
  for (int asker = 0; asker < size_of(); ++asker) {
    if (rank_in() == asker) ckpt.request_save();
    for (int waited = 0; waited <= delay + asker % 2; ++waited) {
      REQUIRE(ckpt.step(state, ++step).saving == (waited == delay));
    }
  }
}

TEST_CASE_METHOD(Counting, "a step does not wait for a slower rank's current step", "[consensus]") {
  auto ckpt = open();
  for (std::int64_t step = 1; step <= 5; ++step) {
    // Each rank starts only once the one before it has returned, and makes no MPI call until then.
    const auto done = [&](int rank) {
      return run / (std::to_string(step) + "-" + std::to_string(rank));
    };
    while (rank_in() > 0 && !fs::exists(done(rank_in() - 1))) std::this_thread::sleep_for(1ms);
    REQUIRE_FALSE(ckpt.step(state, step).saving);
    put(done(rank_in()), "");
  }
}

TEST_CASE_METHOD(
    Counting, "a signal to one rank stops all at a committed step, and the handler is put back") {
  struct sigaction before{};  // MPICH has a handler of its own.
  sigaction(SIGUSR1, nullptr, &before);
  options.stop.on_signal = true;
  auto ckpt = open();
  std::int64_t step = 1;
  for (; !ckpt.step(state, step).stop; ++step) {
    if (step == 3 && rank_in() == size_of() - 1) std::raise(SIGUSR1);
  }
  REQUIRE(least_of(step) == step);
  REQUIRE(saved_steps() == Steps{step});
  ckpt.close();
  struct sigaction action{};
  sigaction(SIGUSR1, nullptr, &action);
  REQUIRE(action.sa_handler == before.sa_handler);
}

TEST_CASE_METHOD(Counting, "what one rank does wrong in a step becomes an error on all") {
  auto ckpt = open();
  require_shared_error(Kind::misuse, {"JSON object"}, [&] {
    for (int step = 1; step < 9; ++step)
      ckpt.step(state, step, step == 1 ? sk::Json{"loss", 1} : sk::Json());
  });
}

TEST_CASE_METHOD(Counting, "ranks that give different steps get an error") {
  if (size_of() == 1) SKIP("it needs several ranks");
  auto ckpt = open();
  require_shared_error(Kind::misuse, {"disagree"}, [&] {
    for (int step = 11; step < 19; ++step) ckpt.step(state, step + rank_in());
  });
}

TEST_CASE_METHOD(Counting, "saving over a run without restoring from it needs an option") {
  save_once(run, state);
  {
    auto ckpt = open();
    REQUIRE(ckpt.has_checkpoint());
    require_shared_error(Kind::misuse, {"save_without_restore"}, [&] { ckpt.save(state, 2); });
    require_shared_error(Kind::misuse, {"save_without_restore"}, [&] { ckpt.step(state, 2); });
    ckpt.close();
  }
  options.save_without_restore = true;
  REQUIRE(open().save(state, 2) == 2);
}

TEST_CASE_METHOD(Counting, "retention holds across restarts") {
  options.keep = {.last = 1, .every_steps = 5, .best = sk::Best{1, "val/loss"}};
  for (std::int64_t step = 2; step <= 16; step += 2) {
    auto ckpt = open();
    ckpt.restore(state);
    ckpt.save(state, step, {{"val", {{"loss", step == 4 ? -INFINITY : std::abs(step - 8.0)}}}});
    ckpt.close();
  }
  REQUIRE(saved_steps() == Steps{6, 8, 10, 16});
}

TEST_CASE_METHOD(Counting, "a save's cost goes to its caller and to the hook") {
  std::vector<sk::Saved> heard;
  options.hooks.on_saved = [&](const sk::Saved& saved) { heard.push_back(saved); };
  auto ckpt = open();
  const std::array results{ckpt.save(state, 7), ckpt.save_async(state, 8).wait()};
  REQUIRE(heard.size() == 2);
  for (int i = 0; i < 2; ++i) {
    REQUIRE((results[i].version == i + 1 && results[i].step == 7 + i));
    REQUIRE(results[i].cost.written_bytes > 0);
    REQUIRE(heard[i].cost.written_bytes == results[i].cost.written_bytes);
    REQUIRE(heard[i].cost.seconds == results[i].cost.seconds);
  }
}

TEST_CASE_METHOD(Counting, "hooks hear of saves, restores and failures") {
  std::vector<std::string> heard;
  options.hooks = {
      .on_save_start = [&](auto step) { heard.push_back("start " + std::to_string(step)); },
      .on_commit = [&](auto version,
                       auto) { heard.push_back("commit " + std::to_string(version)); },
      .on_failure = [&](const sk::Error&) { heard.emplace_back("failure"); },
      .on_restore_start = [&] { heard.emplace_back("restore"); },
      .on_restore_end =
          [&](const auto& restored) { heard.emplace_back(restored ? "restored" : "fresh"); }};
  auto ckpt = open();
  ckpt.restore(state);
  ckpt.save(state, 7);
  counter.json = "\xff";
  require_shared_error(Kind::misuse, {"counter/state", "UTF-8"}, [&] { ckpt.save(state, 8); });
  ckpt.restore(state);
  REQUIRE(heard == std::vector<std::string>{"restore", "fresh", "start 7", "commit 1", "start 8",
                                            "failure", "restore", "restored"});
}

TEST_CASE_METHOD(Counting,
                 "values, metrics, extra and attributes keep NaN, infinities and 64-bit integers") {
  const sk::Json awkward{
      {"nan", NAN}, {"low", -INFINITY}, {"big", ~std::uint64_t{0}}, {"odd", -(1LL << 62) - 1}};
  counter.json = awkward;
  options.metadata = {[&] { return sk::Json(awkward); }};
  auto ckpt = open();
  ckpt.save(state, 1, awkward, {.extra = awkward});
  counter.json = nullptr;
  const sk::Restored restored = ckpt.restore(state).value();
  for (const sk::Json& copy :
       {counter.json, restored.metrics, restored.extra, ckpt.info().value().attributes,
        sk::Run(run).stats().at(0)["metrics"]}) {
    REQUIRE(sk::encode(copy).dump() == sk::encode(awkward).dump());
  }
}

TEST_CASE_METHOD(Counting, "a resume reports how the config differs, key by key") {
  options.config = {
      {"lr", 0.1}, {"model", {{"width", 8}, {"depth", 2}}}, {"limit", NAN}, {"old", 1}};
  if (rank_in() != 0) options.config = nullptr;
  open().save(state, 1);
  options.config = {
      {"lr", 0.1}, {"model", {{"width", 16}, {"depth", 2}}}, {"limit", NAN}, {"new", 1}};
  auto ckpt = open();
  REQUIRE(ckpt.info().value().config["model"]["width"] == 8);
  const auto changes = ckpt.restore(state).value().config_changes;
  REQUIRE(changes.size() == 3);
  REQUIRE((changes[0].key == "model/width" && changes[0].stored == 8 && changes[0].current == 16));
  REQUIRE((changes[1].key == "new" && !changes[1].stored));
  REQUIRE((changes[2].key == "old" && !changes[2].current));
}

TEST_CASE_METHOD(
    Counting, "the stats match the restored version after a crash, a roll-back and its undoing") {
  options.every.steps = 2;
  {
    auto ckpt = open();
    train(ckpt, 1, 5);
    ckpt.close();
  }
  on_rank_0([&] {
    std::ofstream(run / "stats.jsonl", std::ios::app)
        << R"({"version":3,"step":5,"metrics":{"loss":0}})" << "\n"
        << R"({"version":3,"step":6,"met)";
  });
  auto ckpt = open();
  ckpt.restore(state);
  train(ckpt, 5, 6);
  ckpt.log(6, {{"eval", {{"top", {1, 2}}}}});
  ckpt.save(state, 6, {{"loss", 6}});
  REQUIRE(logged_steps(run) == Steps{1, 2, 3, 4, 5, 6, 6});
  REQUIRE(sk::Run(run).stats()[4]["resumed"] == true);
  REQUIRE(sk::Run(run).stats()[6]["metrics"]["eval"]["top"] == sk::Json{1, 2});

  ckpt.switch_to(1);
  ckpt.restore(state);
  train(ckpt, 3, 3);
  ckpt.finish(state);
  REQUIRE(logged_steps(run) == Steps{1, 2, 3});
  ckpt.switch_to(4);
  REQUIRE(logged_steps(run) == Steps{1, 2, 3, 4, 5, 6, 6});
}

TEST_CASE_METHOD(Counting, "epoch snapshots cost no copy, and outlive pruning and a move") {
  options.every.snapshot_epochs = 2;
  options.keep.last = 1;
  auto ckpt = open();
  train(ckpt, 1, 12, 3);
  ckpt.finish(state);
  REQUIRE(fs::equivalent(run / "snapshots/epoch_4/model.h5", run.version(2) / "model.h5"));
  ckpt.snapshot("best so far");
  require_shared_error(Kind::misuse, {"already"}, [&] { ckpt.snapshot("epoch_2"); });
  for (const char* name : {"42", "", "step=1", "a/b"}) {
    require_shared_error(Kind::misuse, {"cannot name"}, [&] { ckpt.snapshot(name); });
  }
  ckpt.close();

  const fs::path moved = run.parent_path() / "moved";
  on_rank_0([&] { fs::rename(run, moved); });
  REQUIRE(versions_in(moved) == Versions{2});
  REQUIRE(read_into(moved.string() + "@epoch_2", state).epoch == 2);
  REQUIRE(sample.holds(6));
  REQUIRE(logged_steps(moved / "snapshots/epoch_2") == Steps{1, 2, 3, 4, 5, 6});
  REQUIRE(read_into(moved.string() + "@best so far", state).step == 12);
}

TEST_CASE_METHOD(Counting, "an epoch that is trained again does not overwrite its snapshot") {
  options.every = {.steps = 1, .snapshot_epochs = 1};
  auto ckpt = open();
  train(ckpt, 1, 2, 2);
  ckpt.switch_to(1);
  ckpt.restore(state);
  train(ckpt, 2, 2, 2);
  ckpt.close();
  REQUIRE(sk::Run(run).info("epoch_1").version == 2);
  on_rank_0([&] { fs::rename(run / "snapshots/epoch_1_v3", run / "snapshots/.partial"); });
  open().close();  // As after a crash: the next writer completes it.
  REQUIRE(sk::Run(run).info("epoch_1_v3").version == 3);
  REQUIRE_FALSE(fs::exists(run / "snapshots/.partial"));
}

TEST_CASE_METHOD(Counting, "an evaluator waits for versions, pins them and attaches metrics") {
  options.keep = {.last = 1, .best = sk::Best{1, "accuracy", sk::Goal::max}};
  auto ckpt = open();
  sk::Reader evaluator(MPI_COMM_WORLD, run, small_reader());
  REQUIRE_FALSE(evaluator.wait_for_newer(10ms));
  const auto save = [&](int step) {
    sample.fill(step);
    ckpt.save(state, step);
  };
  save(1);
  REQUIRE(evaluator.wait_for_newer(1h) == 1);
  evaluator.pin(1h);
  save(2);
  REQUIRE(evaluator.restore(state).value().version == 1);
  REQUIRE(sample.holds(1));
  evaluator.attach_metrics({{"accuracy", 0.9}});
  evaluator.unpin();

  REQUIRE(evaluator.wait_for_newer(1h) == 2);
  evaluator.attach_metrics({{"accuracy", 0.5}});
  evaluator.pin(1h);
  save(3);
  REQUIRE(versions_in(run) == Versions{1, 2, 3});
  evaluator.pin(1us);
  save(4);
  REQUIRE(versions_in(run) == Versions{1, 3, 4});  // The score of 3 may still come.
  require_shared_error(Kind::absent, {"pruned"}, [&] { evaluator.pin(1h); });
}

TEST_CASE_METHOD(Counting, "an evaluator gets each version in turn, and a rank can read alone") {
  options.keep = {.last = 1};
  sk::Reader evaluator(MPI_COMM_WORLD, run, small_reader());
  REQUIRE_FALSE(evaluator.wait_for_next(0s));
  auto ckpt = open();
  for (int step = 1; step <= 3; ++step) {
    sample.fill(step);
    ckpt.save(state, step);
  }
  for (int version = 1; version <= 3; ++version) {
    REQUIRE(evaluator.wait_for_next(0s) == version);
    REQUIRE(evaluator.restore(state).value().step == version);
    REQUIRE(sample.holds(version));
  }
  ckpt.save(state, 4);
  REQUIRE(versions_in(run) == Versions{3, 4});
  const sk::Verification alone = sk::Reader(run).verify();
  REQUIRE((alone.version == 4 && alone.damage.empty()));
}

TEST_CASE_METHOD(Counting, "bad metrics are reported on all ranks, and cost no save") {
  auto ckpt = open();
  ckpt.log(1, {"loss", 1});
  require_shared_error(Kind::misuse, {"JSON object"}, [&] { ckpt.save(state, 1, {"loss", 1}); });
  ckpt.log(1, {{"text", "\xff"}});
  require_shared_error(Kind::misuse, {"UTF-8"}, [&] { ckpt.finish(state); });
  REQUIRE(sk::Run(run).info().metrics == sk::Json::object());
}

TEST_CASE_METHOD(
    Counting,
    "a version has all the metrics of its step and the last epoch, and later stats stay") {
  auto ckpt = open();
  ckpt.step(state, 1, {}, {.epoch = 7});
  ckpt.step(state, 2, {{"loss", 1}});
  ckpt.save(state, 2, {{"accuracy", 2}});
  ckpt.log(2, {{"final", 3}});
  ckpt.close();
  REQUIRE(sk::Run(run).info().metrics == sk::Json{{"loss", 1}, {"accuracy", 2}});
  REQUIRE(sk::Run(run).info().epoch == 7);
  REQUIRE(sk::Run(run).stats().back()["metrics"]["final"] == 3);
}

TEST_CASE_METHOD(Counting, "a state that a restore failed on is not saved") {
  auto ckpt = open();
  ckpt.save(state, 1);
  on_rank_0(
      [&] { flip_bit(run.version(1) / "model.h5", sk::Run(run).info().tensors[0].offset_bytes); });
  require_shared_error(Kind::damaged, {"unspecified"}, [&] { ckpt.restore(state); });
  require_shared_error(Kind::misuse, {"restore failed"}, [&] { ckpt.save(state, 2); });
}

TEST_CASE_METHOD(
    Counting,
    "a snapshot stays due when its save fails, and a run can roll back to it after pruning") {
  options.every.snapshot_epochs = 1;
  options.keep.last = 1;
  auto ckpt = open();
  counter.json = "\xff";
  require_shared_error(Kind::misuse, {"UTF-8"}, [&] { ckpt.step(state, 2, {}, {.epoch = 1}); });
  train(ckpt, 3, 4, 2);
  ckpt.switch_to("epoch_1");
  REQUIRE(ckpt.restore(state).value().step == 3);
  REQUIRE(sample.holds(3));
}

}  // namespace
}  // namespace test
