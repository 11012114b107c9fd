// What a local save holds, and what it outlives.
#include "support/local.hpp"

#include <sys/resource.h>

#include <numeric>

#include "base/exit_code.hpp"
#include "support/claim.hpp"

namespace test {
namespace {

TEST_CASE_METHOD(LocalJob, "a local save has all that a version has, and the stats each step once",
                 "[local]") {
  Value own{rank_in()};
  state.add("own", own, {{"*", sk::per_rank()}});
  options.config = {{"lr", 0.5}};
  options.every.steps = 5;
  {
    auto ckpt = open();
    advance(ckpt, 1, 7);
    sample.fill(8);
    counter.json = 8;
    const auto stepped = ckpt.step(state, 8, {{"loss", 8}}, {.epoch = 3, .extra = "note"});
    REQUIRE((stepped.saving_locally && !stepped.saving));
    REQUIRE(ckpt.wait() == 1);
    advance(ckpt, 9, 9);
  }
  own.json = -1;
  options.config = {{"lr", 0.25}};
  auto ckpt = open();
  const auto restored = resume(ckpt);
  REQUIRE((restored.local && restored.step == 8 && restored.version == 1 && restored.epoch == 3));
  REQUIRE((restored.metrics == sk::Json{{"loss", 8}} && restored.extra == "note"));
  REQUIRE((restored.config_changes.size() == 1 && restored.saved_ranks == size_of()));
  REQUIRE(own.json == rank_in());
  REQUIRE(versions_in(run) == Versions{1});
  advance(ckpt, 9, 11);
  ckpt.finish(state);
  REQUIRE(logged_steps(run) == Steps{1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11});
  REQUIRE(saved_steps() == Steps{5, 10, 11});
  REQUIRE(sk::list_local(options.local.dir).empty());
}

TEST_CASE_METHOD(LocalJob, "any layout restores into any other, with a host lost and one new",
                 "[local]") {
  const int ranks = size_of();
  for (std::size_t i = 0; i < all_layouts.size(); ++i) {
    CAPTURE(i);
    const fs::path folder = run / std::to_string(i);
    options.background.in_step = i % 2 == 0;
    Sample saved(MPI_COMM_WORLD);
    saved.add_assorted(all_layouts[i]).fill(7);
    sk::Checkpointer(MPI_COMM_WORLD, folder, options).step(saved.state(), 2);
    if (ranks > 1) wipe(static_cast<int>(i) % ranks);
    // The hosts that are left change ranks, and at full size the empty one is back.
    const int size = i % 3 == 0 ? ranks : std::max(1, ranks - 1);
    on_ranks(size, [&](MPI_Comm comm) {
      sk::Options moved = options;
      moved.local.dir = host((static_cast<int>(i) + 1 + rank_in(comm)) % ranks);
      Sample loaded(comm);
      loaded.add_assorted(all_layouts[(i + i / 2) % all_layouts.size()]);
      REQUIRE(sk::Checkpointer(comm, folder, moved).restore(loaded.state()).value().local);
      REQUIRE(loaded.holds(7));
    });
  }
}

TEST_CASE_METHOD(LocalJob, "a version that is written from a slot is right in every layout",
                 "[local]") {
  for (const Layout layout : all_layouts)
    sample.add(std::to_string(sample.parts.size()), {41, 53}, layout);
  for (const bool incremental : {false, true}) {
    options.incremental.enabled = options.background.overlap = incremental;
    auto ckpt = open();
    const auto first = static_cast<int>(resume(ckpt).step) + 1;
    for (int step = first; step < first + 3; ++step) {
      sample.fill(step);
      counter.json = step;
      ckpt.save_async(state, step);
      ckpt.fence();
      sample.fill(-1);
      ckpt.wait();
      REQUIRE(read_into(run, state).step == step);
      REQUIRE(sample.holds(step));
    }
  }
}

TEST_CASE_METHOD(LocalJob, "slots take twice one more than the copies of the state, in any layout",
                 "[local]") {
  options.transfer = {.budget_bytes = 1 << 20, .block_bytes = 16 << 10};
  for (const auto& [layout, copies] :
       {std::pair{Layout::rows, 0}, {Layout::columns, 1}, {Layout::replicated, 2}}) {
    Sample large(MPI_COMM_WORLD);
    large.add("large", {1536, 1536}, layout);
    options.local.copies = copies;
    const fs::path folder = run / std::to_string(copies);
    sk::Checkpointer ckpt(MPI_COMM_WORLD, folder, options);
    for (const int step : {2, 4, 6}) {
      ckpt.save_async(large.state(), step);
      ckpt.wait();
    }
    const auto listed = sk::list_local(options.local.dir, folder).at(0);
    const int reach = std::min(1 + copies, size_of());
    const auto share = 4 * 1536 * 1536 / size_of();
    REQUIRE((listed.in_use && listed.saves.size() == 2 && listed.saves[0].step == 6));
    REQUIRE(std::ssize(listed.saves[0].held) == reach);
    REQUIRE(listed.bytes > 2 * reach * share * 9 / 10);
    REQUIRE(listed.bytes < 2 * reach * (share + options.transfer.budget_bytes / 4));
    for (const auto& slot : slots_on(rank_in()))
      REQUIRE(fs::status(slot).permissions() == (fs::perms::owner_read | fs::perms::owner_write));
    ckpt.close();
  }
}

TEST_CASE_METHOD(LocalJob, "a resume that has lost copies makes new ones at its first step",
                 "[local]") {
  if (size_of() < 2) SKIP("it needs two hosts");
  killed_after(4);
  wipe(0);
  REQUIRE(killed_after(5).step == 4);
  for (int number = 0; number < size_of(); ++number) REQUIRE(slots_on(number).size() == 2);
  wipe(1);
  REQUIRE(found().step == 5);
}

TEST_CASE_METHOD(LocalJob, "two copies outlive two hosts, and one does not", "[local]") {
  if (size_of() < 3) SKIP("it needs three hosts");
  options.every.steps = 3;
  options.local.copies = 2;
  killed_after(4);
  for (const int number : {1, 2}) wipe(number);
  options.local.copies = 1;
  REQUIRE(killed_after(5).step == 4);
  for (const int number : {1, 2}) wipe(number);
  const auto restored = found({"no local save can be used", "step 5: no host has"});
  REQUIRE((restored.step == 3 && !restored.local && restored.passed_over.empty()));
}

TEST_CASE_METHOD(LocalJob, "a block that is damaged comes from a copy, or else an older save does",
                 "[local]") {
  if (size_of() < 2) SKIP("it needs two hosts");
  for (const int versions : {0, 1}) {
    CAPTURE(versions);
    on_rank_0([&] { fs::remove_all(run); });
    options.every.steps = versions * 3;
    killed_after(5);
    options.every.steps = 0;
    killed_after(8);
    const auto damage = [&](int number, int offset) {
      on_rank_0([&] { flip_bit(slots_on(number, 8, 0).at(0), 4096 + offset); });
    };
    damage(0, 0);
    damage(1, 512);
    REQUIRE(found({"DAMAGED", ".slot", "resumed from a local save at step 8"}).step == 8);
    damage(1, 1);
    REQUIRE(found({"DAMAGED", "step 8: no host has some of its blocks whole"}).step == 6);
  }
}

TEST_CASE_METHOD(LocalJob, "a state that no local save can fill is left untouched", "[local]") {
  options.local.copies = 0;
  killed_after(2);
  on_rank_0([&] { flip_bit(slots_on(size_of() - 1).at(0), 4096 + 512); });
  REQUIRE(found({"no local save can be used"}).step == 0);
}

TEST_CASE_METHOD(LocalJob, "the run folder fills the gaps of a local save that became a version",
                 "[local]") {
  options.every.steps = 4;
  options.local.copies = 0;
  killed_after(5);
  on_rank_0([&] { flip_bit(slots_on(size_of() - 1, 4, size_of() - 1).at(0), 4096); });
  auto ckpt = open();
  const auto restored = resume(ckpt);
  REQUIRE((restored.local && restored.step == 4 && restored.version == 1));
  ckpt.finish(state);
  REQUIRE(saved_steps() == Steps{4});
  REQUIRE(logged_steps(run) == Steps{1, 2, 3, 4});
}

TEST_CASE_METHOD(LocalJob,
                 "one local save fits beside a version that is being written, committed or not",
                 "[local]") {
  options.every = {.snapshot_epochs = 1};
  options.log.level = sk::LogLevel::off;
  for (const bool commits : {true, false}) {
    CAPTURE(commits);
    options.background.in_step = !commits;
    on_rank_0([&] { fs::remove_all(run); });
    int last = 3;
    {
      auto ckpt = open();
      advance(ckpt, 1, 2, 3);
      holding_back = true;
      mkdir_fails = !commits;
      sample.fill(3);
      counter.json = 3;
      ckpt.save_async(state, 3, {{"loss", 3}}, {.epoch = 1});
      const auto step_to = [&](int step) {
        sample.fill(step);
        counter.json = step;
        std::this_thread::sleep_for(std::chrono::milliseconds(5));
        return ckpt.step(state, step, {{"loss", step}}).saving_locally;
      };
      while (!step_to(++last)) REQUIRE(last < 2000);
      for (int step = last + 1; step < last + 20; ++step) REQUIRE_FALSE(step_to(step));
      idle_barrier();
      holding_back = false;
    }
    mkdir_fails = false;
    REQUIRE(sk::take_unseen_errors().size() == (commits ? 0 : 1));
    auto ckpt = open();
    REQUIRE(resume(ckpt).step == last);
    advance(ckpt, last + 1, last + 1);
    ckpt.finish(state);
    REQUIRE(read_into(run.at("epoch_1"), state).step == (commits ? 3 : last + 1));
    REQUIRE(sample.holds(commits ? 3 : last + 1));
    Steps all(last + 1);
    std::iota(all.begin(), all.end(), 1);
    REQUIRE(logged_steps(run) == all);
  }
}

TEST_CASE_METHOD(LocalJob, "finish and a stop make a version, and free the slots", "[local]") {
  killed_after(4);
  {
    auto ckpt = open();
    resume(ckpt);
    ckpt.finish(state);  // No step came after the resume.
    REQUIRE(logged_steps(run) == Steps{1, 2, 3, 4});
    REQUIRE(slots_on(rank_in()).empty());
    advance(ckpt, 5, 6);
    REQUIRE_FALSE(slots_on(rank_in()).empty());
    ckpt.close();  // The slots have what the folder lacks.
  }
  auto ckpt = open();
  std::int64_t step = resume(ckpt).step;
  REQUIRE(step == 6);
  ckpt.request_stop();
  while (!ckpt.step(state, ++step).stop) {
  }
  REQUIRE(saved_steps() == Steps{4, step});
  REQUIRE(slots_on(rank_in()).empty());
}

TEST_CASE_METHOD(LocalJob, "slots that are wiped under a job come back", "[local]") {
  {
    auto ckpt = open();
    advance(ckpt, 1, 4);
    for (int number = 0; number < size_of(); ++number) wipe(number);
    advance(ckpt, 5, 6);
  }
  REQUIRE(found().step == 6);
}

TEST_CASE_METHOD(LocalJob, "a folder that is missing, foreign or full is one warning", "[local]") {
  options.every.steps = 3;
  const auto trains_on = [&](const std::string& cause) {
    on_rank_0([&] { fs::remove_all(run); });
    const std::string log =
        require_logged({"without local saves", cause}, [&] { killed_after(7); });
    REQUIRE(log.find("warning") == log.rfind("warning"));
    REQUIRE(saved_steps() == Steps{3, 6});
    REQUIRE(read_into(run, state).step == 6);
    REQUIRE(sample.holds(6));
    REQUIRE(slots_on(rank_in()).empty());
  };
  const bool is_last = rank_in() == size_of() - 1;
  if (is_last) options.local.dir = host(9) / "not mounted";
  trains_on("No such file");

  if (is_last) {
    options.local.dir = host(9);
    fs::create_directories(host(9) / ("shardkeep-" + std::to_string(geteuid())));
    fs::permissions(fs::directory_iterator(host(9))->path(), fs::perms::all);
  }
  trains_on("only this user");

  options.local.dir = host(rank_in());
  rlimit limit{};
  getrlimit(RLIMIT_FSIZE, &limit);
  const rlimit small{60 << 10, limit.rlim_max};
  if (is_last) setrlimit(RLIMIT_FSIZE, &small);
  trains_on("file size limit");
  setrlimit(RLIMIT_FSIZE, &limit);
}

TEST_CASE_METHOD(LocalJob, "a local save that misses its fence is an error, and does not count",
                 "[local]") {
  options.background.overlap = true;
  options.log.level = sk::LogLevel::off;
  {
    auto ckpt = open();
    advance(ckpt, 1, 3);
    train(ckpt, 4, 5);
    require_shared_error(sk::ErrorKind::misuse, {"fence"}, [&] { ckpt.wait(); });
  }
  REQUIRE(found().step == 2);
}

TEST_CASE_METHOD(LocalJob, "local options that make no sense are refused", "[local]") {
  const auto refused = [&](const sk::Local& local, const std::string& word) {
    options.local = local;
    require_shared_error(sk::ErrorKind::misuse, {word}, [&] { (void)open(); });
  };
  refused({.every_steps = 2}, "local.dir");
  refused({.dir = host(0), .every_steps = -1}, "negative");
  refused({.dir = host(0), .copies = -1}, "negative");
  refused({.dir = "s3://bucket/slots"}, "address");
  if (size_of() > 1) refused({.dir = host(0), .every_steps = 1 + rank_in()}, "disagree");
  REQUIRE_FALSE(fs::exists(run));
}

TEST_CASE_METHOD(LocalJob, "the newest local save becomes the version that the job would have made",
                 "[local]") {
  Value own{rank_in()};
  state.add("own", own, {{"*", sk::per_rank()}});
  std::vector<float> tied(300, 1);
  state.add("tied", [&](sk::Entries& entries) {
    for (const char* name : {"one", "other"})
      entries.tensor(name, sk::host_tensor(tied.data(), sk::DType::float32, {300}));
  });
  options.metadata = {[] { return sk::Json{{"commit", "abc"}}; }};
  options.every.steps = 3;
  killed_after(4);
  const fs::path reference = run.parent_path() / "reference";
  save_once(reference, state, 4);
  if (size_of() > 1) wipe(0);
  on_ranks(std::max(1, size_of() - 1), [&](MPI_Comm comm) {
    const fs::path dir = host(size_of() - 1 - rank_in(comm));
    REQUIRE(sk::commit_local(comm, dir, run) == 2);
    require_error(sk::ErrorKind::absent, {"newer"}, [&] { sk::commit_local(comm, dir, run); });
    require_error(sk::ErrorKind::absent, {"no run"},
                  [&] { sk::commit_local(comm, dir, run / "x"); });
  });
  REQUIRE(sk::Reader(MPI_COMM_WORLD, run).verify().damage.empty());
  const sk::VersionInfo made = sk::Run(run).info();
  const sk::VersionInfo wanted = sk::Run(reference).info();
  REQUIRE((made.step == 4 && made.ranks == size_of() && made.attributes["commit"] == "abc"));
  REQUIRE(made.values == wanted.values);
  const auto facts = [](const sk::TensorInfo& tensor) {
    return std::tie(tensor.key, tensor.shape, tensor.digest, tensor.offset_bytes, tensor.is_json);
  };
  REQUIRE(std::ranges::equal(made.tensors, wanted.tensors, {}, facts, facts));
  REQUIRE(logged_steps(run) == Steps{1, 2, 3, 4});
  REQUIRE(slots_on(rank_in()).empty());
}

}  // namespace
}  // namespace test
