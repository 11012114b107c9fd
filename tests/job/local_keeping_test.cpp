// Slots stay for as long as a run may need them, and hold no more than they must.
#include <numeric>

#include "support/claim.hpp"
#include "support/local.hpp"

namespace test {
namespace {

/// The last step of a job is the current version, and is in the slots too.
struct SavedTwice : LocalJob {
  SavedTwice() {
    options.every.steps = 4;
    options.keep.last = 1;
  }

  void damage_version() {
    on_rank_0([&] {
      const auto info = sk::Run(run).info();
      flip_bit(run.version(static_cast<int>(info.version)) / "model.h5",
               info.tensors[0].offset_bytes);
    });
  }

  void require_whole_run(int step) {
    sample.fill(-1);
    const auto restored = read_into(run, state);
    REQUIRE((restored.step == step && restored.passed_over.empty() && sample.holds(step)));
    Steps all(step);
    std::iota(all.begin(), all.end(), 1);
    REQUIRE(logged_steps(run) == all);
  }
};

TEST_CASE_METHOD(SavedTwice, "a damaged version is made anew from its slots before they are freed",
                 "[local]") {
  const std::vector<std::function<void(sk::Checkpointer&)>> endings{
      [&](auto& ckpt) { ckpt.finish(state); }, [](auto& ckpt) { ckpt.close(); }};
  for (const auto& end : endings) {
    for (const bool same_job : {false, true}) {
      options.incremental.enabled = same_job;
      on_rank_0([&] { fs::remove_all(run); });
      if (!same_job) killed_after(4);
      auto ckpt = open();
      resume(ckpt);
      if (same_job) advance(ckpt, 1, 4);
      damage_version();
      end(ckpt);
      require_whole_run(4);
      REQUIRE(versions_in(run) == Versions{2});
      REQUIRE(slots_on(rank_in()).empty());
    }
  }
}

TEST_CASE_METHOD(SavedTwice, "slots stay if their version is damaged and cannot be made anew",
                 "[local]") {
  killed_after(4);
  on_rank_0([&] { fs::remove(run.version(1) / "model.h5"); });
  {
    auto ckpt = open();
    resume(ckpt);
    mkdir_fails = true;
    require_shared_error(sk::ErrorKind::io, {"No space left"}, [&] { ckpt.close(); });
    mkdir_fails = false;
  }
  idle_barrier();
  REQUIRE_FALSE(sk::free_local(options.local.dir).at(0).freed);
  idle_barrier();
  REQUIRE(sk::commit_local(MPI_COMM_WORLD, options.local.dir, run) > 1);
  require_whole_run(4);
}

TEST_CASE_METHOD(SavedTwice, "a job on too few hosts keeps their part of a damaged version",
                 "[local]") {
  if (size_of() < 2) SKIP("it needs two hosts");
  options.local.copies = 0;
  killed_after(4);
  on_rank_0([&] { fs::remove(run.version(1) / "model.h5"); });
  if (rank_in() == 1) options.local.dir = host(11);
  {
    auto ckpt = open();
    require_shared_error(sk::ErrorKind::damaged, {}, [&] { ckpt.restore(state); });
    require_shared_error(sk::ErrorKind::damaged, {"slots are kept"}, [&] { ckpt.close(); });
  }
  options.local.dir = host(rank_in());
  REQUIRE(found().step == 4);
  require_whole_run(4);
}

TEST_CASE_METHOD(SavedTwice, "freeing by hand takes only the slots that the run can do without",
                 "[local]") {
  const auto frees = [&](bool force) {
    idle_barrier();
    const bool freed = sk::free_local(options.local.dir, run, force).at(0).freed;
    REQUIRE(slots_on(rank_in()).empty() == freed);
    idle_barrier();
    return freed;
  };
  killed_after(4);
  REQUIRE(frees(false));
  killed_after(6);
  REQUIRE_FALSE(frees(false));
  REQUIRE(frees(true));
  killed_after(6);
  on_rank_0([&] { fs::remove_all(run); });
  REQUIRE(frees(false));
}

TEST_CASE_METHOD(LocalJob, "a job that does not restore cannot wipe a run of only local saves",
                 "[local]") {
  killed_after(4);
  {
    auto ckpt = open();
    require_shared_error(sk::ErrorKind::misuse, {"local saves", "restore"},
                         [&] { advance(ckpt, 1, 2); });
    ckpt.close();
  }
  REQUIRE(found().step == 4);
}

TEST_CASE_METHOD(LocalJob, "local saves go on after their folders are wiped in mid-save",
                 "[local]") {
  options.background.overlap = true;
  {
    auto ckpt = open();
    train(ckpt, 1, 2);
    for (int number = 0; number < size_of(); ++number) wipe(number);
    ckpt.fence();
    advance(ckpt, 3, 4);
  }
  REQUIRE(found().step == 4);
}

TEST_CASE_METHOD(SavedTwice,
                 "a job that has lost the run is told so by any call, and frees no slot",
                 "[local]") {
  const std::vector<std::function<void(sk::Checkpointer&)>> calls{
      [&](auto& ckpt) { ckpt.finish(state); }, [&](auto& ckpt) { ckpt.restore(state); },
      [](auto& ckpt) { (void)ckpt.info(); },   [](auto& ckpt) { ckpt.snapshot("x"); },
      [](auto& ckpt) { ckpt.switch_to(7); },   [](auto& ckpt) { ckpt.close(); }};
  killed_after(4);
  for (const auto& call : calls) {
    auto ckpt = open();
    resume(ckpt);
    on_rank_0([&] {
      for (const auto& entry : fs::directory_iterator(run)) {
        if (entry.path().extension() == ".lease") fs::remove_all(entry);
      }
    });
    require_shared_error(sk::ErrorKind::busy, {"taken the run over"}, [&] { call(ckpt); });
    ckpt.close();
    REQUIRE_FALSE(slots_on(rank_in()).empty());
  }
}

/// Many rows of stats wait for a version.
struct Chatty : LocalJob {
  void log_rows(sk::Checkpointer& ckpt, int step, int rows) {
    for (int row = 0; row < rows; ++row) ckpt.log(step, {{"row", logged++}, {"note", note}});
  }

  [[nodiscard]] std::vector<fs::path> stats_files() const {
    std::vector<fs::path> files;
    for (const auto& entry : fs::directory_iterator(run)) {
      if (entry.path().extension() == ".stats") files.push_back(entry);
    }
    idle_barrier();
    return files;
  }

  void require_each_row_once() const {
    on_rank_0([&] {
      int next = 0;
      for (const sk::Json& line : sk::Run(run).stats()) {
        if (line["metrics"].contains("row")) REQUIRE(line["metrics"]["row"] == next++);
      }
      REQUIRE(next == logged);
    });
  }

  std::string note = std::string(1000, 'x');
  int logged = 0;
};

TEST_CASE_METHOD(Chatty, "a local save and a resume from it move no more bytes for more stats",
                 "[local]") {
  const auto moved_by = [](const auto& action) {
    const auto before = bytes_counted("rchar:") + bytes_counted("wchar:");
    action();
    return bytes_counted("rchar:") + bytes_counted("wchar:") - before;
  };
  int step = 0;
  const auto cost_after = [&](int rows) {
    std::int64_t bytes = 0;
    {
      auto ckpt = open();
      resume(ckpt);
      for (int part = 0; part < 3; ++part, step += 2) {
        log_rows(ckpt, step, rows / 3);
        advance(ckpt, step + 1, step + 2);
      }
      bytes += moved_by([&] { advance(ckpt, step + 1, step + 4); });
      step += 4;
    }
    return bytes + moved_by([&] {
             auto ckpt = open();
             REQUIRE(resume(ckpt).step == step);
             advance(ckpt, step + 1, step + 2);
             step += 2;
           });
  };
  (void)cost_after(3);
  const auto few = cost_after(3);
  REQUIRE(cost_after(1500) < few + 50'000);

  if (size_of() > 1) wipe(0);
  REQUIRE(sk::commit_local(MPI_COMM_WORLD, options.local.dir, run) == 1);
  require_each_row_once();
  REQUIRE(stats_files().empty());
}

TEST_CASE_METHOD(Chatty, "stats that local saves have set aside reach a version of any kind once",
                 "[local]") {
  options.log.level = sk::LogLevel::off;
  for (int step = 0; step < 8; step += 4) {
    {
      auto ckpt = open();
      resume(ckpt);
      log_rows(ckpt, step, 100);
      advance(ckpt, step + 1, step + 2);
      log_rows(ckpt, step, 100);
      mkdir_fails = true;
      ckpt.save_async(state, step + 2);
      require_shared_error(sk::ErrorKind::io, {"No space left"}, [&] { ckpt.wait(); });
      mkdir_fails = false;
      advance(ckpt, step + 3, step + 4);
    }
    auto ckpt = open();
    REQUIRE(resume(ckpt).step == step + 4);
    REQUIRE_FALSE(stats_files().empty());
    step == 0 ? (void)ckpt.save_async(state, step + 4) : ckpt.finish(state);
    ckpt.wait();
    require_each_row_once();
    REQUIRE(stats_files().empty());
  }
}

TEST_CASE_METHOD(Chatty, "damage to stats that were set aside costs only those, and says so",
                 "[local]") {
  {
    auto ckpt = open();
    log_rows(ckpt, 0, 100);
    advance(ckpt, 1, 4);
  }
  const fs::path file = stats_files().at(0);
  on_rank_0([&] { flip_bit(file, 500); });
  require_logged({"stats are LOST"}, [&] {
    auto ckpt = open();
    resume(ckpt);
    ckpt.finish(state);
  });
  REQUIRE(logged_steps(run) == Steps{3, 4});
}

}  // namespace
}  // namespace test
